#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace numoe::coordinator {

/// A context-free grammar over bytes, built from the leaves up. Equal rules are stored once.
class Grammar {
 public:
  using Id = uint32_t;
  static constexpr uint32_t kUnbounded = UINT32_MAX;

  enum class Kind { kByte, kLiteral, kSequence, kChoice, kRepeat, kWithout, kBoth };

  struct Rule {
    Kind kind;
    std::vector<Id> parts = {};
    std::string text = {};
    uint32_t least = 0;  ///< A byte's value, or a count of repeats.
    uint32_t most = 0;

    bool operator<(const Rule& other) const;
  };

  // All throw an Error once there are too many rules.
  Id byte(uint8_t least, uint8_t most) { return add({Kind::kByte, {}, {}, least, most}); }
  Id literal(std::string_view text) { return add({Kind::kLiteral, {}, std::string(text)}); }
  Id sequence(std::vector<Id> parts) { return add({Kind::kSequence, std::move(parts)}); }
  Id choice(std::vector<Id> parts) { return add({Kind::kChoice, std::move(parts)}); }
  Id repeat(Id part, uint32_t least = 0, uint32_t most = kUnbounded) {
    return add({Kind::kRepeat, {part}, {}, least, most});
  }
  Id optional(Id part) { return repeat(part, 0, 1); }
  /// Any text in which `text` does not occur.
  Id without(std::string_view text) { return add({Kind::kWithout, {}, std::string(text)}); }
  /// What fits both.
  Id both(Id first, Id second) { return add({Kind::kBoth, {first, second}}); }
  /// The numerals from `low` to `high`, which are equally long. A digit is a byte from `least` to `most`. Any
  /// other byte but the first, such as a decimal point, must be the same in both.
  Id between(std::string_view low, std::string_view high, uint8_t least, uint8_t most);

  /// A rule to be defined later, so that it can contain itself.
  Id declare() { return append({Kind::kChoice}); }
  void define(Id declared, Id body) { rules_[declared].parts = {body}; }

  const Rule& operator[](Id id) const { return rules_[id]; }

  Id root = 0;

 private:
  Id add(Rule rule);
  Id append(Rule rule);

  std::vector<Rule> rules_;
  std::map<Rule, Id> ids_;
};

}  // namespace numoe::coordinator
