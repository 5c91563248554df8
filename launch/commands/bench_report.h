#pragma once

#include <span>
#include <string>
#include <vector>

#include "launch/loading.h"

namespace numoe::launch {

struct BenchTest {
  size_t prompt_tokens;
  size_t generated_tokens;

  [[nodiscard]] size_t tokens() const { return prompt_tokens + generated_tokens; }
};

/// Prints results as llama-bench does: a Markdown table row by row, or a JSON array at the end.
class BenchReport {
 public:
  BenchReport(const gguf::ModelFile& file, bool as_json) : file_(file), as_json_(as_json) {}

  void add(const LoadedModel& model, const BenchTest& test, std::span<const double> seconds);
  void finish() const;

 private:
  const gguf::ModelFile& file_;
  bool as_json_;
  bool has_heading_ = false;
  std::vector<std::string> json_results_;
};

}  // namespace numoe::launch
