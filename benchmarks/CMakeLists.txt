find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(kernel_benchmarks ${sources})
target_link_libraries(kernel_benchmarks PRIVATE numoe_engine benchmark::benchmark)
