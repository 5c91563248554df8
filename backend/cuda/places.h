#pragma once

#include "backend/operations.h"

namespace numoe::backend::cuda {

/// Where a token of the step is in the caches.
struct Place {
  uint32_t position;
  uint32_t sequence;
  const uint32_t* pages;
  const Batch::Run* run;

  /// Any row of the token's sequence, as CacheView::row. Usual caches need only 32-bit divisions.
  [[nodiscard]] constexpr std::byte* row(const CacheView& cache, size_t head, uint32_t at) const {
    if (cache.ratio != 1) return cache.row(run->sequence, head, at);
    constexpr uint32_t kPageRows = kernels::kBlockPositions;
    const auto ring_rows = static_cast<uint32_t>(cache.ring_rows);
    const size_t index = ring_rows != 0
                             ? (sequence * cache.heads + head) * ring_rows + at % ring_rows
                             : (pages[at / kPageRows] * cache.heads + head) * kPageRows + at % kPageRows;
    return cache.data + index * cache.row_bytes;
  }
};

/// A step's Batch, in the GPU's memory.
struct StepTables {
  const Place* places;  ///< By token.
  const Batch::Run* runs;
};

}  // namespace numoe::backend::cuda
