#include "coordinator/grammar/pattern.h"

#include <charconv>

#include "base/error.h"
#include "coordinator/grammar/automaton.h"
#include "coordinator/grammar/characters.h"
#include "coordinator/tokenizer/unicode.h"

namespace numoe::coordinator {
namespace {

Characters just(char32_t character) { return {{character, character}}; }

std::optional<Characters> named_class(char32_t letter) {
  if (letter == 'd') return Characters{{'0', '9'}};
  if (letter == 'w') return Characters{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  if (letter == 's') {
    return Characters{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
                      {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                      {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  }
  if (letter == 'D' || letter == 'W' || letter == 'S') return named_class(letter - 'A' + 'a')->others();
  return std::nullopt;
}

class PatternReader {
 public:
  PatternReader(Grammar& grammar, std::string_view pattern, bool escapes)
      : grammar_(grammar), pattern_(pattern), rest_(pattern), escapes_(escapes) {}

  Grammar::Id whole() {
    const Grammar::Id anything = grammar_.repeat(Characters().others().spell(grammar_, escapes_));
    std::vector<Grammar::Id> branches;
    do {
      std::vector<Grammar::Id> parts;
      if (!skip("^")) parts.push_back(anything);
      parts.push_back(branch(0));
      if (!skip("$")) parts.push_back(anything);
      branches.push_back(grammar_.sequence(parts));
    } while (skip("|"));
    if (!rest_.empty()) refuse("a stray ) or an anchor inside it");
    const Grammar::Id rule = grammar_.choice(branches);
    if (pattern_.find("){") != std::string_view::npos) rehearse(rule);
    return rule;
  }

 private:
  /// Counted repeats within counted repeats may match one text in thousands of ways. A long word shows that.
  void rehearse(Grammar::Id rule) {
    constexpr size_t kMostBreadth = 2000;
    constexpr size_t kLetters = 500;
    grammar_.root = rule;
    Automaton automaton(grammar_);
    Automaton::State state = automaton.start();
    for (size_t length = 0; length < kLetters && state != Automaton::kDead; ++length) {
      if (automaton.breadth(state) > kMostBreadth)
        refuse("nested repeats that match a text in too many ways");
      Automaton::State next = Automaton::kDead;
      for (const char* letter : {"a", "A", "1", " "})
        next = next != Automaton::kDead ? next : automaton.walk(state, letter);
      state = next;
    }
  }

  [[noreturn]] void refuse(std::string_view feature) const {
    throw Error("'pattern' {:.200} has {}, which cannot be enforced; rewrite it or leave it out", pattern_,
                feature);
  }

  bool skip(std::string_view text) {
    const bool is_there = rest_.starts_with(text);
    if (is_there) rest_.remove_prefix(text.size());
    return is_there;
  }

  char32_t take() {
    if (rest_.empty()) refuse("an unfinished class or escape");
    const std::string_view bytes = first_character(rest_);
    rest_.remove_prefix(bytes.size());
    return code_point_of(bytes);
  }

  std::optional<uint32_t> take_number(size_t most_digits, int base) {
    uint32_t value = 0;
    const auto [end, error] =
        std::from_chars(rest_.data(), rest_.data() + std::min(rest_.size(), most_digits), value, base);
    rest_.remove_prefix(static_cast<size_t>(end - rest_.data()));
    return error == std::errc() ? std::optional(value) : std::nullopt;
  }

  Grammar::Id branch(size_t depth) {
    std::vector<Grammar::Id> parts;
    while (!rest_.empty() && rest_.find_first_of("|)$") != 0) parts.push_back(repeated(atom(depth)));
    return grammar_.sequence(parts);
  }

  Grammar::Id atom(size_t depth) {
    if (skip("(")) return group(depth + 1);
    if (rest_.starts_with('^')) refuse("an anchor inside it");
    if (rest_.find_first_of("*+?") == 0) refuse("a repeat of nothing");
    const Characters line_ends{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    const Characters characters = skip("[") ? bracketed() : skip(".") ? line_ends.others() : single();
    return characters.spell(grammar_, escapes_);
  }

  Grammar::Id group(size_t depth) {
    constexpr size_t kMostDepth = 64;
    if (depth > kMostDepth) refuse("too many nested groups");
    if (!skip("?:") && skip("?")) refuse("a look-around, a flag or a named group");
    std::vector<Grammar::Id> branches{branch(depth)};
    while (skip("|")) branches.push_back(branch(depth));
    if (!skip(")")) refuse("an unclosed group or an anchor inside one");
    return grammar_.choice(branches);
  }

  Grammar::Id repeated(Grammar::Id part) {
    uint32_t least = 0;
    uint32_t most = Grammar::kUnbounded;
    if (skip("{")) {
      const std::optional<uint32_t> first = take_number(9, 10);
      least = first.value_or(0);
      most = skip(",") ? take_number(9, 10).value_or(most) : least;
      if (!first || least > most || !skip("}")) refuse("a malformed {} repeat");
    } else if (skip("?")) {
      most = 1;
    } else if (skip("+")) {
      least = 1;
    } else if (!skip("*")) {
      return part;
    }
    skip("?");  // A lazy repeat matches the same texts.
    return grammar_.repeat(part, least, most);
  }

  Characters bracketed() {
    const bool is_negated = skip("^");
    Characters characters;
    while (!skip("]")) {
      Characters part = single();
      if (const auto first = part.only(); first && !rest_.starts_with("-]") && skip("-")) {
        const std::optional<char32_t> last = single().only();
        if (!last || *last < *first) refuse("a malformed range");
        part = {{*first, *last}};
      }
      characters.add(part);
    }
    return is_negated ? characters.others() : characters;
  }

  Characters single() {
    if (!skip("\\")) return just(take());
    const char32_t letter = take();
    if (const std::optional<Characters> named = named_class(letter)) return *named;
    if (const size_t control = std::u32string_view(U"tnvfr").find(letter); control != std::string_view::npos)
      return just(static_cast<char32_t>('\t' + control));
    if (letter == 'x' || letter == 'u') {
      const std::optional<uint32_t> code = take_number(letter == 'x' ? 2 : 4, 16);
      if (!code || (*code >= 0xD800 && *code < 0xE000)) refuse("a surrogate or a malformed character code");
      return just(*code);
    }
    if (letter < 0x80 && std::isalnum(static_cast<int>(letter)) != 0)
      refuse("the escape \\" + to_utf8(letter));
    return just(letter);
  }

  Grammar& grammar_;
  std::string_view pattern_;
  std::string_view rest_;
  bool escapes_;
};

}  // namespace

Grammar::Id add_pattern(Grammar& grammar, std::string_view pattern, bool escapes) {
  return PatternReader(grammar, pattern, escapes).whole();
}

}  // namespace numoe::coordinator
