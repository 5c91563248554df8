#include "coordinator/grammar/constraint.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/units.h"

namespace numoe::coordinator {

Constraint::Constraint(std::shared_ptr<const Grammar> grammar, const TokenTexts& texts)
    : grammar_(std::move(grammar)), texts_(texts) {}

Automaton& Constraint::automaton() {
  // Each character of a string of bounded length has states of its own, which would add up without end.
  constexpr size_t kMostNewBytes = 64 * kMiB;
  if (automaton_ && automaton_->bytes() < size_at_start_ + kMostNewBytes) return *automaton_;
  Automaton& fresh = automaton_.emplace(*grammar_);
  state_ = fresh.walk_once(fresh.start(), text_);
  size_at_start_ = fresh.bytes();
  return fresh;
}

bool Constraint::allows(Token token) {
  Automaton& own = automaton();
  if (!texts_[token].empty()) return own.walk(state_, texts_[token]) != Automaton::kDead;
  return own.accepts(state_) && std::ranges::count(texts_.stop_tokens(), token) != 0;
}

void Constraint::mask(std::span<float> logits) {
  constexpr size_t kLikely = 1024;
  constexpr size_t kPlenty = 64;
  constexpr double kSecondsForMore = 0.05;
  constexpr double kSecondsForAny = 1;
  std::vector<Token> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const auto likely_end = order.begin() + static_cast<ptrdiff_t>(std::min(kLikely, order.size()));
  std::partial_sort(order.begin(), likely_end, order.end(),
                    [&](Token a, Token b) { return std::tie(logits[b], a) < std::tie(logits[a], b); });

  const Stopwatch clock;
  size_t found = 0;
  size_t known_bytes = 0;
  bool has_enough = false;
  for (size_t index = 0; index < order.size(); ++index) {
    float& logit = logits[order[index]];
    if (has_enough || logit == -INFINITY || !allows(order[index])) logit = -INFINITY;
    found += logit != -INFINITY ? 1 : 0;
    has_enough |= found >= kPlenty && index < kLikely;
    // Only a new state takes time.
    if (has_enough || std::exchange(known_bytes, automaton().bytes()) == automaton().bytes()) continue;
    has_enough = found != 0 && clock.seconds() > kSecondsForMore;
    if (found == 0 && clock.seconds() > kSecondsForAny)
      throw Error("the schema takes more than {} s for one token; simplify its patterns and alternatives",
                  kSecondsForAny);
  }
}

void Constraint::accept(Token token) {
  Automaton& own = automaton();
  state_ = own.walk(state_, texts_[token]);
  text_ += texts_[token];
}

}  // namespace numoe::coordinator
