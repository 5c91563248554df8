#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "engine/cache/page_table.h"

namespace numoe::control {
class Step;
}

namespace numoe::engine {

/// The tokens of one step, end to end, with their places in the cache.
class Batch {
 public:
  struct Token {
    uint32_t id;
    size_t position;
    std::span<const uint32_t> pages;  ///< Of its sequence.
  };

  Batch(size_t most_tokens, size_t vocabulary_size, PageTable pages);

  /// Throws an Error if the step cannot run. Changes nothing.
  void check(const control::Step& step) const;
  /// Requires a step that passed `check`.
  void assign(const control::Step& step);

  [[nodiscard]] std::span<const Token> tokens() const { return tokens_; }
  /// The tokens of each sequence.
  [[nodiscard]] std::span<const Range> runs() const { return runs_; }
  /// The tokens that get logits, ascending.
  [[nodiscard]] std::span<const size_t> outputs() const { return outputs_; }
  /// Differs from step to step.
  [[nodiscard]] uint64_t serial() const { return serial_; }

 private:
  size_t most_tokens_;
  size_t vocabulary_size_;
  PageTable pages_;
  uint64_t serial_ = 0;
  std::vector<Token> tokens_;
  std::vector<Range> runs_;
  std::vector<size_t> outputs_;
};

}  // namespace numoe::engine
