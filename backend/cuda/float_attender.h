#pragma once

// Attention in f32, with the sums of the portable kernels.

#include "backend/cuda/softmax_tile.h"

namespace numoe::backend::cuda {

__device__ inline FourFloats blend(const kernels::SoftmaxBlend& how, const FourFloats& own,
                                   FourFloats added) {
  if (how.replaces) return added;
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) added[i] = how.own_factor * own[i] + how.added_factor * added[i];
  return added;
}

/// A thread's part in taking a tile of queries through the blocks of one slot.
template <unsigned Queries>
class FloatAttender {
 public:
  using Tile = SoftmaxTile<ScoreTile<Queries>>;
  static constexpr bool kTakesAllLanes = false;
  static constexpr unsigned kBlocksAtOnce = 2;  ///< On a multiprocessor.

  __device__ explicit FloatAttender(Tile& tile) : tile_(tile) {}

  /// Merges the block that starts at position `first` into the partials. `seen` are those of its positions
  /// that any query sees.
  __device__ void attend(const Attention& attention, const KeySource& source, unsigned first, uint2 seen) {
    tile_.weigh(attention, source, first);
    const auto fours = static_cast<unsigned>(ceil_div(attention.value_size, 4));
    for (unsigned index = threadIdx.x; index < fours * Tile::kThreadPositions; index += kAttentionThreads) {
      Mixed sums{};
      const unsigned first_query = index / fours * kThreadQueries;
      with_reader(source.values.format,
                  [&](auto read) { mix(seen, index % fours, first_query, read, sums); });
      merge(index % fours, first_query, sums);
    }
    __syncthreads();
  }

  __device__ void end_slot() {}
  /// Gives each of the first threads its query's part. The values are in the partials already.
  [[nodiscard]] __device__ kernels::SoftmaxPart finish(unsigned /*fours*/) const {
    return threadIdx.x < Queries ? tile_.parts[threadIdx.x] : kernels::SoftmaxPart{0, 0};
  }

 private:
  static constexpr unsigned kThreadQueries = Tile::kThreadQueries;
  using Mixed = std::array<FourFloats, kThreadQueries>;

  /// A thread takes four columns of some queries through the positions.
  template <typename Reader>
  __device__ void mix(uint2 seen, unsigned four, unsigned first_query, Reader read, Mixed& sums) const {
    constexpr unsigned kAtOnce = 64 / kThreadQueries;
    for (unsigned first = seen.x / kAtOnce * kAtOnce; first < seen.y; first += kAtOnce) {
      std::array<FourFloats, kAtOnce> rows;
#pragma unroll
      for (unsigned i = 0; i < kAtOnce; ++i) rows[i] = read(tile_.values[first + i], 4 * four);
#pragma unroll
      for (unsigned i = 0; i < kAtOnce; ++i) add_row(rows[i], &tile_.scores[first + i][first_query], sums);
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
      sums[i] = blend(tile_.blends[first_query + i], tile_.partials[first_query + i][four], sums[i]);
#pragma unroll
    for (unsigned i = 0; i < kThreadQueries; ++i) {
      if (first_query + i < tile_.count && !tile_.blends[first_query + i].adds_nothing)
        tile_.partials[first_query + i][four] = sums[i];
    }
  }

  Tile& tile_;
};

}  // namespace numoe::backend::cuda
