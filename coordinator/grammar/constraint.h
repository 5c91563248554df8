#pragma once

#include <span>

#include "coordinator/grammar/automaton.h"
#include "coordinator/token_texts.h"

namespace numoe::coordinator {

/// Holds a generation to a grammar. Anything may throw an Error if the grammar is too much work to follow.
class Constraint {
 public:
  Constraint(std::shared_ptr<const Grammar> grammar, const TokenTexts& texts);

  /// A stop token only once the text is whole.
  bool allows(Token token);
  /// Rules out the tokens that it does not allow. So that other answers need not wait, it also rules out the
  /// unlikely ones once it has found plenty, or has run out of time.
  void mask(std::span<float> logits);
  void accept(Token token);

 private:
  Automaton& automaton();

  std::shared_ptr<const Grammar> grammar_;
  const TokenTexts& texts_;
  std::string text_;
  std::optional<Automaton> automaton_;
  Automaton::State state_ = Automaton::kDead;
  size_t size_at_start_ = 0;
};

}  // namespace numoe::coordinator
