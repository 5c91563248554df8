#include "coordinator/grammar/constraint.h"

#include <cmath>

namespace numoe::coordinator {

Constraint::Constraint(std::shared_ptr<const Grammar> grammar, const TokenTexts& texts)
    : grammar_(std::move(grammar)), texts_(texts) {}

void Constraint::start_afresh() {
  automaton_.emplace(*grammar_);
  state_ = automaton_->walk_once(automaton_->start(), text_);
  states_at_start_ = automaton_->state_count();
  allowed_.clear();
}

void Constraint::mask(std::span<float> logits) {
  // Each character of a string of bounded length has states of its own, which would add up without end.
  constexpr size_t kMostNewStates = 30'000;
  constexpr size_t kMostMasks = 256;
  if (!automaton_ || automaton_->state_count() > states_at_start_ + kMostNewStates) start_afresh();
  if (allowed_.size() == kMostMasks) allowed_.clear();

  std::vector<bool>& allowed = allowed_[state_];
  if (allowed.empty()) {
    allowed.resize(logits.size());
    for (Token token = 0; token < logits.size(); ++token)
      allowed[token] = !texts_[token].empty() && automaton_->walk(state_, texts_[token]) != Automaton::kDead;
    for (const Token token : texts_.stop_tokens()) allowed[token] = automaton_->accepts(state_);
  }
  for (Token token = 0; token < logits.size(); ++token) {
    if (!allowed[token]) logits[token] = -INFINITY;
  }
}

void Constraint::accept(Token token) {
  text_ += texts_[token];
  if (automaton_) state_ = automaton_->walk(state_, texts_[token]);
}

}  // namespace numoe::coordinator
