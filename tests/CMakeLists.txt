find_package(GTest REQUIRED)
include(GoogleTest)
set(NUMOE_PYTHON python3 CACHE STRING "A Python that has tests/requirements.txt")

# Some tests run a plain mpirun, and Fedora's finds its prterun only if it is told where.
cmake_path(REPLACE_FILENAME MPIEXEC_EXECUTABLE prterun OUTPUT_VARIABLE prterun)
set(mpirun_environment "MPIRUN=${MPIEXEC_EXECUTABLE}")
if(EXISTS ${prterun})
  list(APPEND mpirun_environment "OMPI_PRTERUN=${prterun}")
endif()

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS *_test.cpp)
set(mpi_sources ${unit_sources})
set(gpu_sources ${unit_sources})
list(FILTER unit_sources EXCLUDE REGEX "(_mpi|_gpu|/mutations|/thread_pool)_test.cpp$")
list(FILTER gpu_sources INCLUDE REGEX "_gpu_test.cpp$")
list(FILTER mpi_sources INCLUDE REGEX "_mpi_test.cpp$")
list(FILTER mpi_sources EXCLUDE REGEX "/group_mpi_test.cpp$")

file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/targets/*.cpp)
add_library(fuzz_targets OBJECT ${fuzz_sources})
target_link_libraries(fuzz_targets PUBLIC numoe_launch PRIVATE PkgConfig::utf8proc PkgConfig::xxhash)
add_library(fuzzer_main OBJECT fuzz/fuzzer.cpp)
target_link_libraries(fuzzer_main PUBLIC numoe_launch)
if(NUMOE_SANITIZERS MATCHES fuzzer)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzzer_main fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()

add_executable(parser_tests fuzz/mutations_test.cpp)
target_link_libraries(parser_tests PRIVATE fuzz_targets GTest::gtest_main)
gtest_discover_tests(parser_tests NO_PRETTY_VALUES PROPERTIES LABELS parsers)

# These two link so little that CI can afford to build them for every sanitizer.
add_executable(pool_tests node/thread_pool_test.cpp)
target_link_libraries(pool_tests PRIVATE numoe_node GTest::gmock GTest::gtest_main)
gtest_discover_tests(pool_tests PROPERTIES LABELS pool)
add_executable(group_tests comm/group_mpi_test.cpp support/mpi_main.cpp)
target_link_libraries(group_tests PRIVATE numoe_comm GTest::gmock)

add_executable(unit_tests ${unit_sources})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # The AVX-512 kernels once more, on SIMDe's emulation and our own of AMX, so that any host with AVX2 tests them.
  add_library(emulated_avx512 OBJECT support/emulated_avx512.cpp)
  target_include_directories(emulated_avx512 BEFORE PRIVATE support/emulated_amx)
  target_link_libraries(emulated_avx512 PRIVATE numoe_kernels)
  target_compile_options(emulated_avx512 PRIVATE -mavx2 -mfma -mf16c -O0 -Wno-psabi)
  target_link_libraries(unit_tests PRIVATE emulated_avx512)
endif()
target_link_libraries(unit_tests PRIVATE numoe_launch GTest::gmock GTest::gtest_main)
gtest_discover_tests(unit_tests NO_PRETTY_VALUES)

add_executable(mpi_tests ${mpi_sources} support/mpi_main.cpp)
target_link_libraries(mpi_tests PRIVATE numoe_launch GTest::gmock)
foreach(program group_tests mpi_tests)
  foreach(ranks 1 2 3 8)
    add_test(NAME ${program}.${ranks}_ranks
             COMMAND ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --mca pml ob1 -np ${ranks}
                     $<TARGET_FILE:${program}>)
    set_tests_properties(${program}.${ranks}_ranks PROPERTIES TIMEOUT 300 LABELS ${program}
                         ENVIRONMENT "${mpirun_environment}")
  endforeach()
endforeach()

# The CUDA back end once more, on an emulated GPU. In a program, these objects take the place of numoe_gpu's.
find_package(Boost REQUIRED CONFIG COMPONENTS context)
file(GLOB emulated_sources CONFIGURE_DEPENDS support/emulated_gpu/*.cpp ${PROJECT_SOURCE_DIR}/backend/cuda/*.cpp)
list(FILTER emulated_sources EXCLUDE REGEX /absent.cpp$)
add_library(emulated_gpu OBJECT ${emulated_sources})
target_include_directories(emulated_gpu SYSTEM PRIVATE support/emulated_gpu)
target_link_libraries(emulated_gpu PUBLIC numoe_backend Boost::context)
target_compile_options(emulated_gpu PRIVATE -O2 -fno-strict-aliasing -Wno-unknown-pragmas)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Else each fused multiply-add is a call into libm.
  target_compile_options(emulated_gpu PRIVATE -mavx2 -mfma)
endif()

add_executable(numoe_emulated $<TARGET_OBJECTS:numoe_main>)
target_link_libraries(numoe_emulated PRIVATE emulated_gpu numoe_launch)

add_library(gpu_test_objects OBJECT ${gpu_sources} support/mpi_main.cpp)
target_link_libraries(gpu_test_objects PUBLIC numoe_launch GTest::gmock)
foreach(program gpu_tests emulated_gpu_tests)
  add_executable(${program})
  target_link_libraries(${program} PRIVATE gpu_test_objects)
  add_test(NAME ${program} COMMAND ${program} --gtest_brief=1)
  set_tests_properties(${program} PROPERTIES TIMEOUT 300)
endforeach()
set_tests_properties(gpu_tests PROPERTIES SKIP_REGULAR_EXPRESSION ". SKIPPED")
target_link_libraries(emulated_gpu_tests PRIVATE emulated_gpu)

# Tests compile faster unoptimised, and the code under test is in the libraries.
foreach(tests parser_tests pool_tests group_tests unit_tests mpi_tests gpu_test_objects fuzz_targets)
  target_compile_options(${tests} PRIVATE -O0)
endforeach()

# test_install.py builds the example as a user would. This gives the linter its flags.
add_executable(example EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/complete.cpp)
target_link_libraries(example PRIVATE numoe::numoe)

set_target_properties(unit_tests mpi_tests gpu_test_objects fuzz_targets PROPERTIES UNITY_BUILD ${NUMOE_UNITY}
                      UNITY_BUILD_BATCH_SIZE 12)

add_executable(decode_rows support/decode_rows.cpp)
target_link_libraries(decode_rows PRIVATE numoe_engine)
add_executable(follow_schema support/follow_schema.cpp)
target_link_libraries(follow_schema PRIVATE numoe_coordinator)
target_compile_options(follow_schema PRIVATE -O1)

# Preloaded into ranks, so that the product needs no hooks for tests.
add_custom_target(shims)
foreach(shim random_delays memory_usage stalled_disk forbidden_mbind)
  add_library(${shim} MODULE support/${shim}.cpp)
  add_dependencies(shims ${shim})
  target_link_libraries(${shim} PRIVATE ${CMAKE_DL_LIBS})
  # mpirun loads them too, and has no sanitizer.
  target_compile_options(${shim} PRIVATE -fno-sanitize=all)
  target_link_options(${shim} PRIVATE -fno-sanitize=all)
endforeach()

set(python_timeout 900)
if(NUMOE_SANITIZERS)
  set(python_timeout 3600)
endif()
file(GLOB_RECURSE python_tests CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} test_*.py)
foreach(file ${python_tests})
  add_test(NAME ${file} COMMAND ${NUMOE_PYTHON} -m pytest -q ${file} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${file} PROPERTIES TIMEOUT ${python_timeout} ENVIRONMENT
                       "NUMOE_BUILD=${PROJECT_BINARY_DIR};${mpirun_environment};SANITIZERS=${NUMOE_SANITIZERS}")
endforeach()
set_tests_properties(tests/coordinator/server/test_http.py tests/coordinator/server/test_prompt_cache.py
                     tests/coordinator/speculation/test_serving.py PROPERTIES LABELS scheduler)
