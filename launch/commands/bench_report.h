#pragma once

#include <string>
#include <vector>

#include "launch/loading.h"

namespace numoe::launch {

struct BenchTest {
  size_t prompt_tokens;
  size_t generated_tokens;  ///< By each sequence.
  size_t depth = 0;         ///< The tokens that each sequence has before the timing starts.
  size_t sequences = 1;

  [[nodiscard]] size_t tokens() const { return (prompt_tokens + generated_tokens) * sequences; }
  [[nodiscard]] size_t context() const { return depth * sequences + tokens(); }
};

struct BenchResult {
  std::vector<double> seconds;
  uint64_t weight_bytes = 0;  ///< That all ranks read in all that time.
  double bandwidth = 0;       ///< The bytes a second that they can read.
};

/// Prints results as llama-bench does: a Markdown table or CSV row by row, or a JSON array at the end.
class BenchReport {
 public:
  BenchReport(const gguf::ModelFile& file, std::string format) : file_(file), format_(std::move(format)) {}

  void add(const LoadedModel& model, const BenchTest& test, const BenchResult& result);
  void finish() const;

 private:
  const gguf::ModelFile& file_;
  std::string format_;
  bool has_heading_ = false;
  std::vector<std::string> json_results_;
};

}  // namespace numoe::launch
