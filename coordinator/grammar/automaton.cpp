#include "coordinator/grammar/automaton.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace numoe::coordinator {
namespace {

constexpr size_t kMostPlacesInState = 20'000;
constexpr size_t kBytesPerPlace = 80;

/// How much of `text` has been seen after `byte`, if `seen` bytes of it had.
uint32_t overlap_after(std::string_view text, uint32_t seen, uint8_t byte) {
  return static_cast<uint32_t>(overlap(std::string(text.substr(0, seen)) + static_cast<char>(byte), text));
}

}  // namespace

Automaton::Automaton(const Grammar& grammar) : grammar_(grammar) {
  settle({});  // The dead state.
  start_ = settle({enter(grammar.root, kEnd)});
}

Automaton::State Automaton::walk_once(State state, std::string_view text) {
  for (const char byte : text) state = step(state, static_cast<uint8_t>(byte));
  return state;
}

Automaton::State Automaton::learn(State state, uint8_t byte) {
  const State next = step(state, byte);
  if (!moves_[state]) (moves_[state] = std::make_unique<Moves>())->fill(kUnknown);
  bytes_ += sizeof(State);
  return (*moves_[state])[byte] = next;
}

Automaton::State Automaton::step(State state, uint8_t byte) {
  std::vector<PlaceId> reached;
  for (const PlaceId id : *states_[state]) {
    if (const std::optional<PlaceId> next = id == kEnd ? std::nullopt : after(places_[id], byte))
      reached.push_back(*next);
  }
  return reached.empty() ? kDead : settle(std::move(reached));
}

std::optional<Automaton::PlaceId> Automaton::after(Place place, uint8_t byte) {
  const Grammar::Rule& rule = grammar_[place.rule];
  if (rule.kind == Grammar::Kind::kByte)
    return byte >= rule.least && byte <= rule.most ? std::optional(place.then) : std::nullopt;
  if (rule.kind == Grammar::Kind::kLiteral) {
    if (static_cast<uint8_t>(rule.text[place.progress++]) != byte) return std::nullopt;
  } else if (rule.kind == Grammar::Kind::kWithout) {
    place.progress = overlap_after(rule.text, place.progress, byte);
    if (place.progress == rule.text.size()) return std::nullopt;
  } else {
    place.progress = step(place.progress, byte);
    place.second = step(place.second, byte);
    if (place.progress == kDead || place.second == kDead) return std::nullopt;
  }
  return number(place);
}

Automaton::PlaceId Automaton::enter(Grammar::Id rule, PlaceId then) {
  if (grammar_[rule].kind != Grammar::Kind::kBoth) return number({rule, then});
  const std::vector<Grammar::Id>& parts = grammar_[rule].parts;
  return number({rule, then, settle({enter(parts[0], kEnd)}), settle({enter(parts[1], kEnd)})});
}

Automaton::PlaceId Automaton::number(Place place) {
  const auto [entry, is_new] = place_ids_.try_emplace(place, places_.size());
  if (is_new) {
    places_.push_back(place);
    bytes_ += kBytesPerPlace;
  }
  return entry->second;
}

bool Automaton::spread(Place place, std::vector<PlaceId>& reached) {
  const Grammar::Rule& rule = grammar_[place.rule];
  const uint32_t done = place.progress;
  const auto may_leave_if = [&](bool is_whole) {
    if (is_whole) reached.push_back(place.then);
    return is_whole;
  };
  switch (rule.kind) {
    case Grammar::Kind::kByte:
      return true;
    case Grammar::Kind::kLiteral:
      return !may_leave_if(done == rule.text.size());
    case Grammar::Kind::kWithout:
      return may_leave_if(true);
    case Grammar::Kind::kBoth:
      may_leave_if(accepts(done) && accepts(place.second));
      return true;
    case Grammar::Kind::kChoice:
      for (const Grammar::Id part : rule.parts) reached.push_back(enter(part, place.then));
      return false;
    case Grammar::Kind::kSequence:
      if (!may_leave_if(done == rule.parts.size()))
        reached.push_back(enter(rule.parts[done], number({place.rule, place.then, done + 1})));
      return false;
    case Grammar::Kind::kRepeat:
      may_leave_if(done >= rule.least);
      // Repeats are counted only as far as it matters, so that the inside of a string is one state.
      const uint32_t count = rule.most == Grammar::kUnbounded ? std::min(done + 1, rule.least) : done + 1;
      if (done < rule.most) reached.push_back(enter(rule.parts[0], number({place.rule, place.then, count})));
  }
  return false;
}

Automaton::State Automaton::settle(std::vector<PlaceId> reached) {
  std::set<PlaceId> seen;
  std::vector<PlaceId> places;
  while (!reached.empty()) {
    const PlaceId id = reached.back();
    reached.pop_back();
    if (!seen.insert(id).second) continue;
    if (seen.size() > kMostPlacesInState)
      throw Error(
          "the schema leaves too many ways open at once; make its alternatives fewer or more distinct");
    if (id == kEnd || spread(places_[id], reached)) places.push_back(id);
  }
  std::ranges::sort(places);
  const auto [entry, is_new] = state_ids_.try_emplace(std::move(places), states_.size());
  if (is_new) {
    states_.push_back(&entry->first);
    moves_.emplace_back();
    bytes_ += sizeof(Moves) + entry->first.size() * sizeof(PlaceId);
  }
  return entry->second;
}

}  // namespace numoe::coordinator
