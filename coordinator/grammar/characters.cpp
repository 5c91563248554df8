#include "coordinator/grammar/characters.h"

#include <algorithm>

#include "coordinator/json.h"
#include "coordinator/tokenizer/unicode.h"

namespace numoe::coordinator {
namespace {

constexpr char32_t kLastCharacter = 0x10FFFF;

/// Within each, UTF-8 has one length. The gap is the surrogates.
constexpr std::array<Characters::Run, 5> kUtf8Runs{
    {{0, 0x7F}, {0x80, 0x7FF}, {0x800, 0xD7FF}, {0xE000, 0xFFFF}, {0x10000, kLastCharacter}}};

}  // namespace

Characters Characters::others() const {
  std::vector<Run> sorted = runs_;
  std::ranges::sort(sorted, {}, &Run::first);
  Characters gaps;
  char32_t next = 0;
  for (const Run& run : sorted) {
    if (run.first > next) gaps.runs_.push_back({next, run.first - 1});
    next = std::max<char32_t>(next, run.last + 1);
  }
  if (next <= kLastCharacter) gaps.runs_.push_back({next, kLastCharacter});
  return gaps;
}

std::optional<char32_t> Characters::only() const {
  return runs_.size() == 1 && runs_[0].first == runs_[0].last ? std::optional(runs_[0].first) : std::nullopt;
}

Grammar::Id Characters::spell(Grammar& grammar, bool escapes) const {
  const Characters escaped = escapes ? Characters{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}} : Characters();
  const auto within = [&](const Characters& bounds) {
    Characters outside = others();
    outside.add(bounds.others());
    return outside.others().runs_;
  };
  std::vector<Grammar::Id> parts;
  for (const Run& run : within(escaped)) {
    for (char32_t character = run.first; character <= run.last; ++character)
      parts.push_back(grammar.literal(json_escaped(to_utf8(character))));
  }
  for (const Run& run : within(escaped.others())) {
    for (const Run& same_length : kUtf8Runs) {
      const char32_t first = std::max(run.first, same_length.first);
      const char32_t last = std::min(run.last, same_length.last);
      if (first <= last) parts.push_back(grammar.between(to_utf8(first), to_utf8(last), 0x80, 0xBF));
    }
  }
  return grammar.choice(parts);
}

}  // namespace numoe::coordinator
