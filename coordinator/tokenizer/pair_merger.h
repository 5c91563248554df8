#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "coordinator/tokenizer/token_table.h"

namespace numoe::coordinator {

inline constexpr Token kNoToken = UINT32_MAX;

struct Symbol {
  std::string_view text;
  Token token;
};

struct Merge {
  double order;  ///< The lowest goes first, and of equals the leftmost.
  Token token;
};

/// Merges neighbours for as long as `find_merge` knows a pair, in O(n log n). The texts must be in order in
/// one string.
void merge_pairs(std::vector<Symbol>& symbols,
                 FunctionRef<std::optional<Merge>(const Symbol&, const Symbol&)> find_merge);

inline std::string_view joined_text(const Symbol& left, const Symbol& right) {
  return {left.text.begin(), right.text.end()};
}

}  // namespace numoe::coordinator
