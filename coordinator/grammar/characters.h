#pragma once

#include <optional>

#include "coordinator/grammar/grammar.h"

namespace numoe::coordinator {

/// A set of Unicode characters.
class Characters {
 public:
  struct Run {
    char32_t first;
    char32_t last;
  };

  Characters() = default;
  Characters(std::initializer_list<Run> runs) : runs_(runs) {}

  void add(const Characters& more) { runs_.insert(runs_.end(), more.runs_.begin(), more.runs_.end()); }
  [[nodiscard]] Characters others() const;
  /// Empty unless the set was made of just one.
  [[nodiscard]] std::optional<char32_t> only() const;

  /// Any one of them as UTF-8, or with `escapes` as it stands in a JSON string.
  Grammar::Id spell(Grammar& grammar, bool escapes) const;

 private:
  std::vector<Run> runs_;  ///< In any order, and they may overlap.
};

}  // namespace numoe::coordinator
