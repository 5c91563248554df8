#pragma once

#include "coordinator/speculation/autotuner.h"
#include "coordinator/speculation/network_drafter.h"

namespace numoe::coordinator {

/// 0 if there is no drafting.
inline size_t most_draft_tokens(const SpeculationOptions& options) {
  return options.type == Speculation::kNone ? 0 : std::min(options.most_tokens, engine::kMostRevocableTokens);
}

/// Has the model check guesses at its next tokens in the step that it takes anyway. Each token is still
/// chosen from the model's own logits, just as without guesses, and a guess counts only if it is that token.
/// So no answer changes, with any sampler and seed.
///
/// A round: `request` for each sequence of the step, `draft`, the step, `verify` for each, `end_round`.
class Speculator {
 public:
  /// Drafts with the drafter of the load, or else n-grams.
  Speculator(engine::Rank& ranks, const control::Load& load, const SpeculationOptions& options,
             size_t vocabulary_size);

  /// The model must have given the logits for the text's last token since it last had other work for the
  /// sequence. The answer has `written` tokens, and may take `tokens_left` more.
  void request(size_t sequence, std::span<const Token> text, size_t written, size_t tokens_left);
  /// `room` is what the context has beside the texts.
  void draft(size_t room);
  /// What the step is to have after the text's last token: all with logits, and revocable.
  [[nodiscard]] std::span<const Token> drafted(size_t sequence) const { return attempts_[sequence].checked; }

  /// Whether that is nothing because a guess would not have paid.
  [[nodiscard]] bool has_declined(size_t sequence) const { return attempts_[sequence].is_declined; }

  /// Has `choose` pick a token from each row of the sequence's logits in turn, until one is not the guess or
  /// the answer ends, for which it returns nothing. Returns how many of the drafted tokens stay.
  size_t verify(size_t sequence, FunctionRef<std::optional<Token>(size_t row)> choose);
  /// Also after a step for which nothing was requested.
  void end_round(double step_seconds);
  void end_answer(size_t tokens) { tuner_.note_answer(tokens); }

  /// The model's sequence has been cut to this length.
  void truncate(size_t sequence, size_t length) { drafter_->truncate(sequence, length); }

 private:
  struct Attempt {
    Draft draft;
    size_t written = 0;
    size_t tokens_left = 0;
    std::vector<Token> checked;  ///< All guesses, or all but the last.
    double chance = 1;           ///< The probability that all guesses are right.
    bool is_declined = false;
  };

  [[nodiscard]] size_t backlog() const;
  [[nodiscard]] bool should_begin();
  [[nodiscard]] bool should_go_on();
  bool check_latest_guess(Attempt& attempt);

  const control::Load& load_;
  SpeculationOptions options_;
  std::unique_ptr<Drafter> drafter_;
  Autotuner tuner_;
  std::vector<Attempt> attempts_;  ///< By sequence.
  std::vector<Draft*> open_;
  std::vector<double> chances_;
  size_t requests_ = 0;
  size_t step_tokens_ = 0;
  size_t most_step_tokens_ = 0;
  size_t written_ = 0;
};

}  // namespace numoe::coordinator
