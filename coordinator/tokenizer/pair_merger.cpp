#include "coordinator/tokenizer/pair_merger.h"

#include <queue>
#include <tuple>

namespace numoe::coordinator {
namespace {

struct Candidate {
  Merge merge;
  size_t left;
  const char* end;  ///< Of the pair's text. If the pair no longer ends there, one of its symbols has changed.

  bool operator<(const Candidate& other) const {
    return std::tie(merge.order, left) > std::tie(other.merge.order, other.left);
  }
};

}  // namespace

void merge_pairs(std::vector<Symbol>& symbols,
                 FunctionRef<std::optional<Merge>(const Symbol&, const Symbol&)> find_merge) {
  const size_t count = symbols.size();
  if (count < 2) return;
  struct Links {
    size_t previous;  ///< At least `count` for none, as is `next`.
    size_t next;
  };
  std::vector<Links> links(count);
  for (size_t i = 0; i < count; ++i) links[i] = {i - 1, i + 1};

  std::priority_queue<Candidate> candidates;
  const auto consider = [&](size_t left) {
    if (left >= count || links[left].next >= count) return;
    const Symbol& right = symbols[links[left].next];
    if (const auto merge = find_merge(symbols[left], right))
      candidates.push({*merge, left, right.text.end()});
  };
  for (size_t i = 0; i < count; ++i) consider(i);

  while (!candidates.empty()) {
    const auto [merge, left, end] = candidates.top();
    candidates.pop();
    const size_t right = links[left].next;
    if (symbols[left].text.empty() || right >= count || symbols[right].text.end() != end) continue;
    symbols[left] = {joined_text(symbols[left], symbols[right]), merge.token};
    symbols[right].text = {};
    links[left].next = links[right].next;
    if (links[left].next < count) links[links[left].next].previous = left;
    consider(links[left].previous);
    consider(left);
  }
  std::erase_if(symbols, [](const Symbol& symbol) { return symbol.text.empty(); });
}

}  // namespace numoe::coordinator
