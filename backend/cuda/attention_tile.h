#pragma once

// The attention of a tile of queries over one block of positions, with the sums of the portable kernels.

#include "backend/cuda/score_tile.h"
#include "backend/operations.h"
#include "kernels/softmax_merge.h"

namespace numoe::backend::cuda {

__device__ inline FourFloats blend(const kernels::SoftmaxBlend& how, const FourFloats& own,
                                   FourFloats added) {
  if (how.replaces) return added;
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) added[i] = how.own_factor * own[i] + how.added_factor * added[i];
  return added;
}

/// A tile of queries, in shared memory. Queries beyond `count` repeat the last one.
template <unsigned Queries>
struct AttentionTile : ScoreTile<Queries> {
  using ScoreTile<Queries>::kThreadQueries;
  using ScoreTile<Queries>::kThreadPositions;
  using ScoreTile<Queries>::scores;

  const std::byte* values[kPositions];
  FourFloats* partials[Queries];
  uint2 visible[Queries];  ///< The first position and the end.
  kernels::SoftmaxBlend blends[Queries];
  kernels::SoftmaxPart parts[Queries];
  unsigned count;

  /// Merges the block that starts at position `first` into the partials. `seen` are those of its positions
  /// that any query sees.
  __device__ void attend(const Attention& attention, const KeySource& source, unsigned first, uint2 seen) {
    this->score(source.keys.format, static_cast<unsigned>(source.keys.width));
    __syncthreads();
    if (threadIdx.x < 8 * Queries) exponentiate(first, attention.scale);
    __syncthreads();
    const auto fours = static_cast<unsigned>(ceil_div(attention.value_size, 4));
    for (unsigned index = threadIdx.x; index < fours * kThreadPositions; index += kAttentionThreads) {
      Mixed sums{};
      const unsigned first_query = index / fours * kThreadQueries;
      with_reader(source.values.format,
                  [&](auto read) { mix(seen, index % fours, first_query, read, sums); });
      merge(index % fours, first_query, sums);
    }
    __syncthreads();
  }

 private:
  using Mixed = std::array<FourFloats, kThreadQueries>;

  /// Eight threads turn a query's scores into weights, and work out how the block joins the earlier ones.
  __device__ void exponentiate(unsigned first, float scale) {
    const unsigned query = threadIdx.x / 8;
    const auto is_visible = [&](unsigned i) {
      return first + i >= visible[query].x && first + i < visible[query].y;
    };
    kernels::SoftmaxPart part{-INFINITY, 0};
    for (unsigned i = threadIdx.x % 8; i < kPositions; i += 8) {
      if (is_visible(i)) part.largest = fmaxf(part.largest, scores[i][query] * scale);
    }
    for (int lanes = 4; lanes > 0; lanes /= 2)
      part.largest = fmaxf(part.largest, from_partner(part.largest, lanes));
    for (unsigned i = threadIdx.x % 8; i < kPositions; i += 8) {
      float& weight = scores[i][query];
      weight = is_visible(i) ? kernels::exponential(weight * scale - part.largest) : 0;
      part.sum += weight;
    }
    for (int lanes = 4; lanes > 0; lanes /= 2) part.sum += from_partner(part.sum, lanes);
    if (threadIdx.x % 8 == 0) blends[query] = kernels::merge_parts(parts[query], part);
  }

  /// A thread takes four columns of some queries through the positions.
  template <typename Reader>
  __device__ void mix(uint2 seen, unsigned four, unsigned first_query, Reader read, Mixed& sums) const {
    constexpr unsigned kAtOnce = 64 / kThreadQueries;
    for (unsigned first = seen.x / kAtOnce * kAtOnce; first < seen.y; first += kAtOnce) {
      std::array<FourFloats, kAtOnce> rows;
#pragma unroll
      for (unsigned i = 0; i < kAtOnce; ++i) rows[i] = read(values[first + i], 4 * four);
#pragma unroll
      for (unsigned i = 0; i < kAtOnce; ++i) add_row(rows[i], &scores[first + i][first_query], sums);
    }
  }

  __device__ static void add_row(const FourFloats& row, const float* weights, Mixed& sums) {
#pragma unroll
    for (unsigned first = 0; first < kThreadQueries; first += 4) {
      const FourFloats four = *reinterpret_cast<const FourFloats*>(weights + first);
#pragma unroll
      for (unsigned i = 0; i < 16; ++i)
        sums[first + i / 4][i % 4] = fmaf(row[i % 4], four[i / 4], sums[first + i / 4][i % 4]);
    }
  }

  /// All are read before any is written, so that the latencies overlap.
  __device__ void merge(unsigned four, unsigned first_query, Mixed& sums) const {
#pragma unroll
    for (unsigned i = 0; i < kThreadQueries; ++i)
      sums[i] = blend(blends[first_query + i], partials[first_query + i][four], sums[i]);
#pragma unroll
    for (unsigned i = 0; i < kThreadQueries; ++i) {
      if (first_query + i < count && !blends[first_query + i].adds_nothing)
        partials[first_query + i][four] = sums[i];
    }
  }
};

}  // namespace numoe::backend::cuda
