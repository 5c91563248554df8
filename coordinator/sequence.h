#pragma once

#include <span>

#include "coordinator/tokenizer/token_table.h"
#include "engine/rank.h"

namespace numoe::coordinator {

/// A lone sequence of tokens in the loaded model.
class Sequence {
 public:
  /// `load` is what the ranks have loaded.
  Sequence(engine::Rank& ranks, const control::Load& load);

  [[nodiscard]] size_t length() const { return length_; }

  /// Runs at least one token, in as many steps as it takes, and returns the logits of the last.
  /// Throws an Error unless they are finite.
  std::span<float> append(std::span<const Token> tokens);

  /// The same, but passes on the logits of each of the last `outputs` tokens.
  void append(std::span<const Token> tokens, size_t outputs, FunctionRef<void(std::span<float>)> on_logits);

  /// A model with a window or a recurrent state can go back only to 0.
  void rewind_to(size_t length) { length_ = length; }

 private:
  void require_finite(std::span<const float> logits, size_t position) const;

  engine::Rank& ranks_;
  const control::Load& load_;
  control::Step step_;
  size_t length_ = 0;
};

}  // namespace numoe::coordinator
