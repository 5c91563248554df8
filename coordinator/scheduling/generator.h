#pragma once

#include "coordinator/grammar/constraint.h"
#include "coordinator/sampling/sampler.h"
#include "coordinator/scheduling/task.h"

namespace numoe::coordinator {

/// Turns logits into a task's answer, a token at a time: biases, grammar, sampling and the stop rules.
class Generator {
 public:
  /// `copy` is added to the seed.
  Generator(const Task& task, size_t copy, const TokenTexts& texts, TokenSpelling spelling, size_t context);

  /// The prompt, and what has been written.
  [[nodiscard]] std::span<const Token> tokens() const { return tokens_.empty() ? task_.prompt : tokens_; }
  [[nodiscard]] size_t written() const { return tokens().size() - task_.prompt.size(); }
  [[nodiscard]] size_t most_tokens_left() const { return most_tokens_ - written(); }
  [[nodiscard]] std::optional<Ending> ending() const { return ending_; }
  [[nodiscard]] const std::string& stop_text() const { return stop_text_; }

  void end_after_next_token() { most_tokens_ = written() + 1; }
  /// Changes the logits. The piece lasts until the next call. Throws an Error if the task rules out every
  /// token.
  const Piece& write(std::span<float> logits);

 private:
  Token choose(std::span<float> logits);
  void follow_reasoning(size_t new_bytes);
  std::string_view release_text();

  const Task& task_;
  const TokenTexts& texts_;
  TokenSpelling spelling_;
  size_t most_tokens_;
  uint64_t seed_;
  // The next four are large, so they stay empty while a task waits.
  std::vector<Token> tokens_;
  std::vector<float> raw_logits_;
  std::unique_ptr<Sampler> sampler_;
  std::optional<Constraint> constraint_;
  std::string unfinished_character_;
  std::string text_;
  size_t released_bytes_ = 0;
  std::optional<size_t> reasoning_start_;  ///< In tokens written, while the model reasons.
  bool is_past_reasoning_ = false;
  bool has_reasoned_again_ = false;
  std::span<const Token> forced_;
  std::optional<Ending> ending_;
  std::string stop_text_;
  Piece piece_;  ///< Kept, so that filling it again allocates nothing.
};

}  // namespace numoe::coordinator
