cmake_minimum_required(VERSION 3.22)
project(numoe VERSION 0.1.0 LANGUAGES C CXX DESCRIPTION "Runs mixture-of-experts GGUF models on NUMA machines")

option(NUMOE_TESTS "Build the tests and the benchmarks" OFF)
option(NUMOE_CUDA "Build the GPU back end if there is a CUDA toolkit" ON)
option(NUMOE_UNITY "Compile several files of a folder as one, which halves the time of a whole build" ON)
option(NUMOE_WARNINGS_AS_ERRORS "Stop at a compiler warning" OFF)
set(NUMOE_SANITIZERS "" CACHE STRING "What to give to -fsanitize=")

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

# A folder is a library of all its sources. It may include only the folders that it links.
function(numoe_folder name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/launch/main.cpp$|/comm/preload/|/backend/cuda/")
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(FILTER sources EXCLUDE REGEX "/kernels/avx")
  endif()
  add_library(numoe_${name} STATIC ${sources})
  target_include_directories(numoe_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(numoe_${name} ${ARGN})
endfunction()

numoe_folder(base PUBLIC spdlog::spdlog Threads::Threads)
numoe_folder(kernels PUBLIC numoe_base)
numoe_folder(gguf PUBLIC numoe_kernels PRIVATE PkgConfig::xxhash)
numoe_folder(comm PUBLIC numoe_base PRIVATE MPI::MPI_C ${CMAKE_DL_LIBS})
numoe_folder(node PUBLIC numoe_base PRIVATE PkgConfig::hwloc PkgConfig::numa)
numoe_folder(backend PUBLIC numoe_kernels numoe_comm)
include(cmake/gpu.cmake)
numoe_folder(engine PUBLIC numoe_comm numoe_node numoe_gguf numoe_gpu numoe_control PRIVATE PkgConfig::xxhash)
numoe_folder(coordinator PUBLIC numoe_engine $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
             PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::xxhash PkgConfig::md4c
                     $<BUILD_INTERFACE:Boost::headers> OpenSSL::Crypto)
numoe_folder(tools PUBLIC numoe_coordinator PRIVATE CURL::libcurl OpenSSL::Crypto)
numoe_folder(launch PUBLIC numoe_tools PRIVATE CLI11::CLI11 PkgConfig::libedit)

set_target_properties(numoe_base numoe_gguf numoe_comm numoe_node numoe_backend numoe_engine numoe_coordinator
                      numoe_tools numoe_launch PROPERTIES UNITY_BUILD ${NUMOE_UNITY} UNITY_BUILD_BATCH_SIZE 12)
# To GCC, a source that a unity file includes looks like a header.
target_compile_options(numoe_comm PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

# The headers are MPI's C interface; the mpirun is the one that belongs to them.
target_compile_definitions(numoe_comm PRIVATE OMPI_SKIP_MPICXX NUMOE_MPIRUN="${MPIEXEC_EXECUTABLE}")
target_compile_definitions(numoe_launch PRIVATE NUMOE_VERSION="${PROJECT_VERSION}")

# A debug build verifies its exchanges, so its ranks cannot work with those of another kind of build.
set(verifies_exchanges $<CONFIG:Debug>)
if(NUMOE_SANITIZERS)
  set(verifies_exchanges 1)
endif()
target_compile_definitions(numoe_comm PRIVATE NUMOE_VERIFIES_EXCHANGES=${verifies_exchanges})

# Ranks compare a digest of their source, since each host may have been built apart.
set(patterns base kernels gguf backend comm node engine coordinator tools launch)
list(TRANSFORM patterns APPEND /*)
file(GLOB_RECURSE digested CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
list(FILTER digested INCLUDE REGEX "^[a-z0-9_/]+\\.(h|cpp|cu|proto)$")
add_custom_command(
  OUTPUT ${generated}/source_digest.cpp
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${digested}" -DKIND=${verifies_exchanges} -DOUTPUT=${generated}/source_digest.cpp
          -P cmake/source_digest.cmake
  DEPENDS ${digested}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)
target_sources(numoe_comm PRIVATE ${generated}/source_digest.cpp)
set_source_files_properties(${generated}/source_digest.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The binary carries a library for mpirun, which has no sanitizer.
add_library(loopback_only MODULE comm/preload/loopback_only.cpp)
target_compile_options(loopback_only PRIVATE -fno-sanitize=all)
target_link_options(loopback_only PRIVATE -fno-sanitize=all -s LINKER:--as-needed)
add_custom_command(
  OUTPUT ${generated}/loopback_library.cpp
  COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:loopback_only> -DOUTPUT=${generated}/loopback_library.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/loopback_library.cmake
  DEPENDS loopback_only cmake/loopback_library.cmake
  VERBATIM)
target_sources(numoe_comm PRIVATE ${generated}/loopback_library.cpp)
set_source_files_properties(${generated}/loopback_library.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS -Wno-overlength-strings)

# The binary carries the pages and the helper that renders templates. Each becomes a string literal to include.
file(GLOB page_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} coordinator/server/page/*)
list(FILTER page_files INCLUDE REGEX "\\.(html|css|js)$")
foreach(file coordinator/chat/render_template.py tools/experiments/report.html ${page_files})
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${generated}/${file}.inc CONTENT [[R"embedded(@text@)embedded"]] @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()

# Commands and tools are never hot, so they compile faster at -O1, but for the loops over a model's weights.
target_compile_options(numoe_tools PRIVATE -O1)
target_compile_options(numoe_launch PRIVATE -O1)
set_source_files_properties(tools/convert/tensors.cpp tools/synth/random_model.cpp PROPERTIES
                            COMPILE_OPTIONS ${simd_optimisation})

# Only these files get newer instructions, so the binary starts on any x86-64 CPU.
file(GLOB avx2_sources CONFIGURE_DEPENDS kernels/avx2/*.cpp)
file(GLOB avx512_sources CONFIGURE_DEPENDS kernels/avx512/*.cpp)
set(avx2_options -mavx2 -mfma -mf16c ${simd_optimisation})
set(avx512_options ${avx2_options} -mavx512bw -mavx512vnni -mtune=icelake-server ${avx512_warnings})
set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "${avx2_options};-mtune=haswell")
set_source_files_properties(${avx512_sources} PROPERTIES COMPILE_OPTIONS "${avx512_options}")
set_property(SOURCE kernels/avx512/bf16.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx512bf16)

# With a packer for every type in one file, GCC's usual budget for inlining runs out, which slows some fivefold.
set_source_files_properties(kernels/formats/weight_format.cpp PROPERTIES
                            COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=2000>)

# No input steers a kernel, so counting its branches would only slow the fuzzer down.
if(NUMOE_SANITIZERS MATCHES fuzzer)
  target_compile_options(numoe_kernels PRIVATE -fno-sanitize=fuzzer-no-link)
endif()

add_library(numoe_main OBJECT launch/main.cpp)
target_link_libraries(numoe_main PUBLIC numoe_launch)
target_compile_options(numoe_main PRIVATE -O1)
add_executable(numoe)
target_link_libraries(numoe PRIVATE numoe_main)

add_subdirectory(packaging)

if(NUMOE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
