#include "coordinator/grammar/grammar.h"

#include <tuple>

#include "base/error.h"

namespace numoe::coordinator {

bool Grammar::Rule::operator<(const Rule& other) const {
  return std::tie(kind, least, most, parts, text) <
         std::tie(other.kind, other.least, other.most, other.parts, other.text);
}

Grammar::Id Grammar::append(Rule rule) {
  constexpr size_t kMostRules = 100'000;
  if (rules_.size() == kMostRules) throw Error("it needs more than {} rules; simplify it", kMostRules);
  rules_.push_back(std::move(rule));
  return static_cast<Id>(rules_.size() - 1);
}

Grammar::Id Grammar::add(Rule rule) {
  if (const auto found = ids_.find(rule); found != ids_.end()) return found->second;
  const Id id = append(rule);
  ids_.emplace(std::move(rule), id);
  return id;
}

Grammar::Id Grammar::between(std::string_view low, std::string_view high, uint8_t least, uint8_t most) {
  if (low == high) return literal(low);
  const auto filled_with = [&](uint8_t digit) {
    std::string rest(low.substr(1));
    for (char& place : rest) {
      if (static_cast<uint8_t>(place) >= least && static_cast<uint8_t>(place) <= most)
        place = static_cast<char>(digit);
    }
    return rest;
  };
  const std::string lowest = filled_with(least);
  const std::string highest = filled_with(most);
  auto first = static_cast<uint8_t>(low[0]);
  auto last = static_cast<uint8_t>(high[0]);
  const auto led_by = [&](uint8_t from, uint8_t to, std::string_view low_rest, std::string_view high_rest) {
    return sequence({byte(from, to), between(low_rest, high_rest, least, most)});
  };
  if (first == last) return led_by(first, last, low.substr(1), high.substr(1));
  std::vector<Id> parts;
  if (low.substr(1) != lowest) {
    parts.push_back(led_by(first, first, low.substr(1), highest));
    ++first;
  }
  if (high.substr(1) != highest) {
    parts.push_back(led_by(last, last, lowest, high.substr(1)));
    --last;
  }
  if (first <= last) parts.push_back(led_by(first, last, lowest, highest));
  return choice(parts);
}

}  // namespace numoe::coordinator
