#pragma once

#include <unordered_map>
#include <vector>

#include "coordinator/tokenizer/pair_merger.h"

namespace numoe::coordinator {

/// The pairs of tokens that a file lists as merges, ranked by their place in the list.
class MergeTable {
 public:
  MergeTable(const gguf::Metadata& metadata, const TokenTable& table);

  /// Merges until no listed pair is left.
  void apply(std::vector<Symbol>& symbols) const;

 private:
  std::unordered_map<uint64_t, Merge> merges_;
};

}  // namespace numoe::coordinator
