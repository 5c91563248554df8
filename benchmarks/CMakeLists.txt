find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kernel_benchmarks ${sources})
target_link_libraries(kernel_benchmarks PRIVATE numoe_engine benchmark::benchmark)

add_executable(mask_benchmark formats/mask_benchmark.cpp)
target_link_libraries(mask_benchmark PRIVATE numoe_coordinator)

add_executable(cache_benchmark experts/cache_benchmark.cpp)
target_link_libraries(cache_benchmark PRIVATE numoe_coordinator)
target_compile_options(cache_benchmark PRIVATE -O0)
