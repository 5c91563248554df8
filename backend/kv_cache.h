#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "kernels/formats/weight_format.h"
#include "kernels/kernel_set.h"

namespace numoe::backend {

/// Where a sequence is in the KV cache.
struct SequencePages {
  size_t index;
  std::span<const uint32_t> pages;
};

/// The tokens of one step, end to end, with their places in the KV cache.
struct Batch {
  /// The tokens of one sequence.
  struct Run {
    SequencePages sequence;
    Range tokens;
    Range positions;
    Range settling;  ///< The positions that this step settles. They may start before the run's own.
    size_t first_unsettled = 0;  ///< Its first entry in `unsettled`.

    [[nodiscard]] size_t token_at(size_t position) const { return tokens.begin + position - positions.begin; }
  };
  struct Token {
    uint32_t id;
    size_t position;
    const Run* run;
  };

  std::vector<Token> tokens;
  std::vector<Run> runs;        ///< Only those with tokens.
  std::vector<size_t> outputs;  ///< The tokens that get logits, ascending.
  /// What a recurrent layer goes through: each run's positions from its first unsettled one on, with no ids.
  std::vector<Token> unsettled;
  uint64_t serial = 0;  ///< Counts the steps.
};

/// This rank's heads of one cache. Each head has a row for each position, in segments: a page for each block
/// of positions, or a ring buffer for each sequence.
struct CacheView {
  std::byte* data = nullptr;
  kernels::CacheFormat format = {};
  const kernels::WeightFormat* encoding = nullptr;
  size_t first_head = 0;
  size_t heads = 0;
  size_t width = 0;
  size_t row_bytes = 0;
  size_t ring_rows = 0;  ///< 0 for pages.

  [[nodiscard]] bool is_ring() const { return ring_rows != 0; }
  [[nodiscard]] size_t segment_rows() const { return is_ring() ? ring_rows : kernels::kBlockPositions; }
  /// How many rows from this position's on lie end to end.
  [[nodiscard]] size_t rows_in_line(size_t position) const {
    return segment_rows() - position % segment_rows();
  }
  [[nodiscard]] std::byte* row(const SequencePages& sequence, size_t head, size_t position) const {
    const size_t segment = is_ring() ? sequence.index : sequence.pages[position / kernels::kBlockPositions];
    const size_t offset = is_ring() ? position % ring_rows : position % kernels::kBlockPositions;
    return data + ((segment * heads + head - first_head) * segment_rows() + offset) * row_bytes;
  }

  /// Finds the rows of neighbouring positions, which must be of one block.
  void find_rows(const SequencePages& sequence, size_t head, Range positions, const std::byte** rows) const;
  /// Requires the host's memory.
  void store(const SequencePages& sequence, size_t head, size_t position, const float* values) const;
};

}  // namespace numoe::backend
