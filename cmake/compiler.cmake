if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A fused multiply-add rounds differently, so the compiler must never choose one by itself.
set(cxx_options -ffp-contract=off -fno-math-errno -Wall -Wextra -Wpedantic -Wshadow -Wconversion)
if(NUMOE_WARNINGS_AS_ERRORS)
  list(APPEND cxx_options -Werror)
endif()

set(simd_optimisation -O3)
if(NUMOE_SANITIZERS)
  set(simd_optimisation -O1)
  list(APPEND cxx_options -O1 -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS -fno-omit-frame-pointer -fsanitize=${NUMOE_SANITIZERS}
       -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${NUMOE_SANITIZERS})
endif()
if(NUMOE_SANITIZERS MATCHES address)
  add_compile_definitions(NUMOE_RED_ZONES)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# GCC 12 warns wrongly about "text" + std::string, and about its own AVX-512 header.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND cxx_options -Wno-restrict)
  set(avx512_warnings -Wno-uninitialized -Wno-maybe-uninitialized)
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")
