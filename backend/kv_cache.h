#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/tensors.h"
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

    [[nodiscard]] constexpr size_t token_at(size_t position) const {
      return tokens.begin + position - positions.begin;
    }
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
///
/// A compressed cache has a row for every `ratio` positions instead, in the page of the last of them.
struct CacheView {
  std::byte* data = nullptr;
  kernels::CacheFormat format = {};
  const kernels::WeightFormat* encoding = nullptr;
  size_t first_head = 0;
  size_t heads = 0;
  size_t width = 0;
  size_t row_bytes = 0;
  size_t ring_rows = 0;  ///< 0 for pages.
  size_t ratio = 1;

  [[nodiscard]] constexpr bool is_ring() const { return ring_rows != 0; }
  [[nodiscard]] constexpr size_t segment_rows() const {
    return is_ring()    ? ring_rows
           : ratio == 1 ? kernels::kBlockPositions
                        : ceil_div(kernels::kBlockPositions, ratio);
  }
  /// How many rows from this one on surely lie end to end.
  [[nodiscard]] size_t rows_in_line(size_t index) const {
    return ratio == 1 ? segment_rows() - index % segment_rows() : 1;
  }
  [[nodiscard]] constexpr std::byte* row(const SequencePages& sequence, size_t head, size_t index) const {
    const size_t position = (index + 1) * ratio - 1;
    const size_t segment = is_ring() ? sequence.index : sequence.pages[position / kernels::kBlockPositions];
    size_t offset = is_ring() ? position % ring_rows : position % kernels::kBlockPositions;
    if (ratio != 1) offset /= ratio;
    return data + ((segment * heads + head - first_head) * segment_rows() + offset) * row_bytes;
  }

  /// Finds neighbouring rows, which must be of one block of kBlockPositions.
  void find_rows(const SequencePages& sequence, size_t head, Range indices, const std::byte** rows) const;
  /// Requires the host's memory.
  void store(const SequencePages& sequence, size_t head, size_t index, const float* values) const;
};

/// A projection of the step's tokens, with its latest rows from earlier steps. Heads lie side by side.
struct History {
  Rows rows;
  CacheView earlier;  ///< In f32.
  size_t reach = 0;   ///< How many rows before its own a token reads.

  [[nodiscard]] constexpr const float* at(const Batch::Run& run, size_t head, size_t position) const {
    return position < run.positions.begin
               ? reinterpret_cast<const float*>(earlier.row(run.sequence, head, position))
               : rows.row(run.token_at(position)) + head * earlier.width;
  }
  /// Whether a later step may read this row.
  [[nodiscard]] constexpr bool needs(const Batch::Run& run, size_t position) const {
    return !earlier.is_ring() || position + reach >= run.settling.end;
  }
  /// Caches a row of the step, if it is needed. Requires the host's memory, and that this step reads no more.
  void keep(const Batch::Run& run, size_t head, size_t position) const {
    if (needs(run, position)) earlier.store(run.sequence, head, position, at(run, head, position));
  }
};

}  // namespace numoe::backend
