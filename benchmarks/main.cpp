#include "benchmarks/benchmarks.h"

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  numoe::benchmarks::add_matmul_benchmarks();
  numoe::benchmarks::add_attention_benchmarks();
  benchmark::RunSpecifiedBenchmarks();
}
