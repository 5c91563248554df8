#pragma once

#include <optional>

#include "coordinator/sequence.h"

namespace numoe::coordinator {

/// Measures perplexity as llama-perplexity does, so that figures compare: a text is cut into chunks, each
/// runs from an empty context, and only its second half is scored.
class Perplexity {
 public:
  /// `bos`, if the model wants one, takes the place of each chunk's first token.
  Perplexity(Sequence& sequence, std::optional<Token> bos);

  /// Requires at least 3 tokens.
  void add_chunk(std::span<const Token> chunk);

  [[nodiscard]] double value() const;
  [[nodiscard]] double standard_error() const;

 private:
  /// In nats. Overwrites the logits.
  [[nodiscard]] double surprise(std::span<float> logits, Token actual) const;

  Sequence& sequence_;
  std::optional<Token> bos_;
  const kernels::KernelSet& kernels_;
  double count_ = 0;
  double sum_ = 0;
  double sum_of_squares_ = 0;
};

}  // namespace numoe::coordinator
