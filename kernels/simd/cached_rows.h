#pragma once

// How attention's kernels read the rows of a cache.

#include "kernels/formats/cached_row.h"
#include "kernels/kernel_set.h"

namespace numoe::kernels::simd {

/// Vector `index` of a block.
template <typename Isa, typename Element>
typename Isa::Floats floats_of(const FloatBlock<Element>& block, size_t index) {
  return Isa::floats(&block.values[index * Isa::kLanes]);
}

template <typename Isa>
typename Isa::Floats floats_of(const Q8Block& block, size_t index) {
  return Isa::floats(&block.codes[index * Isa::kLanes]) * Isa::broadcast(block.scale);
}

/// Fetches the upcoming rows a few at a time, so that memory works while the multipliers do.
class RowLookahead {
 public:
  RowLookahead(const CachedRows& rows, size_t turns)
      : rows_(rows.upcoming),
        row_bytes_(rows.upcoming_bytes),
        bytes_per_turn_(ceil_div(rows_.size() * row_bytes_, turns)) {}

  void take_turn() {
    for (size_t done = 0; done < bytes_per_turn_ && !rows_.empty(); done += kCacheLineBytes) {
      __builtin_prefetch(rows_.front() + offset_, 0, 2);
      offset_ += kCacheLineBytes;
      if (offset_ < row_bytes_) continue;
      rows_ = rows_.subspan(1);
      offset_ = 0;
    }
  }

 private:
  std::span<const std::byte* const> rows_;
  size_t row_bytes_;
  size_t bytes_per_turn_;
  size_t offset_ = 0;
};

}  // namespace numoe::kernels::simd
