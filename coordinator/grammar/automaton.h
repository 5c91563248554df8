#pragma once

#include <array>
#include <memory>
#include <optional>

#include "coordinator/grammar/grammar.h"

namespace numoe::coordinator {

/// Follows a grammar byte by byte. A state is the set of places where a parse may be, each with its stack.
/// States are numbered as they are first reached, so a walk along known ones costs a look-up for each byte.
class Automaton {
 public:
  using State = uint32_t;
  static constexpr State kDead = 0;

  explicit Automaton(const Grammar& grammar);

  [[nodiscard]] State start() const { return start_; }
  /// Throws an Error if there are too many ways to parse the text.
  State walk(State state, std::string_view text) {
    for (size_t i = 0; i < text.size() && state != kDead; ++i) {
      const Moves* moves = moves_[state].get();
      const auto byte = static_cast<uint8_t>(text[i]);
      state = moves != nullptr && (*moves)[byte] != kUnknown ? (*moves)[byte] : learn(state, byte);
    }
    return state;
  }
  /// The same, but it remembers no move, which saves a kibibyte for each state.
  State walk_once(State state, std::string_view text);
  [[nodiscard]] bool accepts(State state) const { return state != kDead && states_[state]->front() == kEnd; }
  /// In how many places a parse may be.
  [[nodiscard]] size_t breadth(State state) const { return states_[state]->size(); }
  /// Roughly, of what it has learnt.
  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  using PlaceId = uint32_t;
  using Moves = std::array<State, 256>;
  static constexpr PlaceId kEnd = 0;
  static constexpr State kUnknown = UINT32_MAX;

  struct Place {
    Grammar::Id rule;
    PlaceId then;           ///< Where the parse goes on after the rule.
    uint32_t progress = 0;  ///< Parts, bytes or repeats so far; or the state of the first of both.
    State second = kDead;

    bool operator<(const Place& other) const {
      return std::tie(rule, then, progress, second) <
             std::tie(other.rule, other.then, other.progress, other.second);
    }
  };

  State learn(State state, uint8_t byte);
  State step(State state, uint8_t byte);
  std::optional<PlaceId> after(Place place, uint8_t byte);
  PlaceId enter(Grammar::Id rule, PlaceId then);
  PlaceId number(Place place);
  /// Adds where a parse can get from `place` without a byte, and returns whether it can also take one there.
  bool spread(Place place, std::vector<PlaceId>& reached);
  State settle(std::vector<PlaceId> reached);

  const Grammar& grammar_;
  std::vector<Place> places_{{}};
  std::map<Place, PlaceId> place_ids_;
  std::vector<const std::vector<PlaceId>*> states_;
  std::map<std::vector<PlaceId>, State> state_ids_;
  std::vector<std::unique_ptr<Moves>> moves_;
  size_t bytes_ = 0;
  State start_;
};

}  // namespace numoe::coordinator
