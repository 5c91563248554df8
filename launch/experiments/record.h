#pragma once

// A timed test and its result, under the names that llama-bench uses.

#include <vector>

#include "launch/experiments/setting.h"
#include "launch/model/loading.h"

namespace numoe::launch {

struct BenchTest {
  size_t prompt_tokens;
  size_t generated_tokens;  ///< By each sequence.
  size_t depth = 0;         ///< The tokens that each sequence has before the timing starts.
  size_t sequences = 1;
  size_t verified_tokens = 1;  ///< Of each sequence, in a step of decoding.

  [[nodiscard]] size_t step_tokens() const { return sequences * verified_tokens; }
  [[nodiscard]] size_t tokens() const { return (prompt_tokens + generated_tokens) * sequences; }
  [[nodiscard]] size_t context() const { return depth * sequences + tokens(); }
};

struct BenchResult {
  std::vector<double> seconds;
  uint64_t weight_bytes = 0;    ///< That all ranks read in all that time.
  double bandwidth = 0;         ///< The bytes a second that they can read.
  double joules = 0;            ///< NaN if some host does not tell.
  double forecast_seconds = 0;  ///< 0 if the cost model does not cover the test.
  bool is_auto_choice = false;
};

/// The start of a record: the model, its placement and the test.
Record describe_test(const gguf::ModelFile& file, const LoadedModel& model, const BenchTest& test);
Record describe_result(const BenchTest& test, const BenchResult& result);

}  // namespace numoe::launch
