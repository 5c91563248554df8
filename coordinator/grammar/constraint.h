#pragma once

#include <span>
#include <unordered_map>

#include "coordinator/grammar/automaton.h"
#include "coordinator/token_texts.h"

namespace numoe::coordinator {

/// Holds a generation to a grammar.
class Constraint {
 public:
  Constraint(std::shared_ptr<const Grammar> grammar, const TokenTexts& texts);

  /// Rules out the tokens that would leave the grammar, and stop tokens until the text is whole.
  void mask(std::span<float> logits);
  void accept(Token token);

 private:
  void start_afresh();

  std::shared_ptr<const Grammar> grammar_;
  const TokenTexts& texts_;
  std::string text_;
  std::optional<Automaton> automaton_;
  Automaton::State state_ = Automaton::kDead;
  size_t states_at_start_ = 0;
  std::unordered_map<Automaton::State, std::vector<bool>> allowed_;
};

}  // namespace numoe::coordinator
