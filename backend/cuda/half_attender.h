#pragma once

// Attention in f16 on the tensor cores. Each block of positions is summed from zero and then merged in f32,
// as in softmax_merge.h. So decode, which spreads a query's blocks over the GPU, has the bits of prefill,
// which keeps them in one thread's registers.

#include "backend/cuda/half_score_tile.h"
#include "backend/cuda/softmax_tile.h"

namespace numoe::backend::cuda {

inline constexpr unsigned kWarpColumns = 64;

/// As FloatAttender, but it can merge successive slots. So many `ColumnWarps` share the columns of the
/// values, and sets of them share the slices of queries.
template <unsigned Queries, unsigned ColumnWarps>
class HalfAttender {
  static constexpr unsigned kSets = kAttentionThreads / kWarp / ColumnWarps;
  static constexpr unsigned kOwnSlices = Queries / kSliceQueries / kSets;

 public:
  using Tile = SoftmaxTile<HalfScoreTile<Queries>>;
  /// The smallest tile is for decode, where a second set of sums would only cost registers.
  static constexpr bool kTakesAllLanes = Queries > kSliceQueries;
  static constexpr unsigned kBlocksAtOnce = kOwnSlices == 1 ? 2 : 1;

  static constexpr bool suits(const Attention& attention) {
    const auto& [keys, values, visibility] = attention.first();
    return reads_as_halves(keys.format) && reads_as_halves(values.format) &&
           keys.width <= most_key_size(Queries) && attention.value_size <= size_t{ColumnWarps} * kWarpColumns;
  }

  __device__ explicit HalfAttender(Tile& tile) : tile_(tile) {}

  __device__ void attend(const Attention& attention, const KeySource& source, unsigned first,
                         uint2 /*seen*/) {
    if (!has_queries_) tile_.take_queries(static_cast<unsigned>(source.keys.width));
    has_queries_ = true;
    tile_.weigh(attention, source, first);
    if (first_column() < attention.value_size) {
      // Lanes beyond the padded row repeat its end, and their sums are dropped.
      const auto last =
          static_cast<unsigned>(round_up(attention.value_size, kernels::kCachedBlockValues) - 8);
      const unsigned column = std::min(first_column() + threadIdx.x % kWarp / 4 * 8, last);
      Sums block{};
      with_half_reader(source.values.format, [&](auto read) { mix(column, read, block); });
      merge(block, unit_of_halves(source.values.format), slot_);
    }
    __syncthreads();
  }

  __device__ void end_slot() {
    if (!kTakesAllLanes) return;
    if (threadIdx.x < Queries) {
      tile_.blends[threadIdx.x] = kernels::merge_parts(total_part_, tile_.parts[threadIdx.x]);
      tile_.parts[threadIdx.x] = {0, 0};
    }
    __syncthreads();
    merge(slot_, 1, total_);
    slot_ = {};
  }

  [[nodiscard]] __device__ kernels::SoftmaxPart finish(unsigned fours) const {
    const Sums& sums = kTakesAllLanes ? total_ : slot_;
#pragma unroll
    for (unsigned index = 0; index < 8 * kOwnSlices; ++index) {
      const unsigned query = query_of(index / 4);
      const unsigned four = first_column() / 4 + threadIdx.x % 4 * 4 + index % 4;
      const auto sum = [&](unsigned i) { return sums.all[index / 8][index % 2 * 4 + i][index / 2 % 4]; };
      if (query < tile_.count && four < fours)
        tile_.partials[query][four] = {{sum(0), sum(1), sum(2), sum(3)}};
    }
    return kTakesAllLanes || threadIdx.x >= Queries ? total_part_ : tile_.parts[threadIdx.x];
  }

 private:
  /// Product j of a slice has the warp's columns j, j + 8 and so on, since a lane reads eight neighbours.
  struct Sums {
    float all[kOwnSlices][8][4];
  };

  __device__ static unsigned first_column() { return threadIdx.x / kWarp % ColumnWarps * kWarpColumns; }
  /// A lane has two queries of each of its slices.
  __device__ static unsigned query_of(unsigned index) {
    return threadIdx.x / kWarp / ColumnWarps * kOwnSlices * kSliceQueries + index * 8 +
           threadIdx.x % kWarp / 4;
  }

  /// Value `index` of the eight in each of two rows.
  __device__ static uint32_t pair_of(uint4 first, uint4 second, unsigned index) {
    const auto word = [&](uint4 row) { return std::array{row.x, row.y, row.z, row.w}[index / 2]; };
    return __byte_perm(word(first), word(second), index % 2 == 0 ? 0x5410 : 0x7632);
  }

  template <typename Reader>
  __device__ void mix(unsigned column, Reader read, Sums& sums) const {
#pragma unroll
    for (unsigned step = 0; step < kPositions; step += 16) {
      const unsigned low = step + threadIdx.x % 4 * 2;
      const unsigned high = low + 8;
      const std::array rows{read(tile_.values[low], column), read(tile_.values[low + 1], column),
                            read(tile_.values[high], column), read(tile_.values[high + 1], column)};
#pragma unroll
      for (unsigned slice = 0; slice < kOwnSlices; ++slice) {
        const auto pair = [&](unsigned position, unsigned i) {
          const unsigned query = query_of(2 * slice + i);
          return pack_halves(tile_.scores[position][query], tile_.scores[position + 1][query]);
        };
        const uint4 weights{pair(low, 0), pair(low, 1), pair(high, 0), pair(high, 1)};
#pragma unroll
        for (unsigned j = 0; j < 8; ++j)
          multiply_halves(weights, {pair_of(rows[0], rows[1], j), pair_of(rows[2], rows[3], j)},
                          sums.all[slice][j]);
      }
    }
  }

  /// As `blend`, which its factors of 0 and 1 make exact: sums that start at +0 are never -0.
  __device__ void merge(const Sums& added, float unit, Sums& own) const {
#pragma unroll
    for (unsigned index = 0; index < 2 * kOwnSlices; ++index) {
      const kernels::SoftmaxBlend how = tile_.blends[query_of(index)];
#pragma unroll
      for (unsigned i = 0; i < 16; ++i) {
        float& sum = own.all[index / 2][i / 2][index % 2 * 2 + i % 2];
        sum = how.own_factor * sum +
              how.added_factor * unit * added.all[index / 2][i / 2][index % 2 * 2 + i % 2];
      }
    }
  }

  Tile& tile_;
  bool has_queries_ = false;
  Sums slot_{};
  Sums total_{};
  kernels::SoftmaxPart total_part_{0, 0};
};

}  // namespace numoe::backend::cuda
