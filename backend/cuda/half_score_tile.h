#pragma once

// The dot products of a tile of queries with one block of cached keys, in f16 on the tensor cores. A score
// depends only on its query and its key, so tiles of any size give the same bits.

#include "backend/cuda/score_tile.h"

namespace numoe::backend::cuda {

/// The rows of `multiply_halves`.
inline constexpr unsigned kSliceQueries = 16;

/// The longest key for which a tile fits into shared memory.
constexpr unsigned most_key_size(unsigned queries) { return queries <= 2 * kSliceQueries ? 576 : 192; }

/// As ScoreTile. A warp takes eight positions, whose keys go from memory straight to its registers. A dot
/// product may take its terms in any order, so a lane reads eight neighbours of each *group* of 32.
template <unsigned Queries>
struct HalfScoreTile {
  static constexpr unsigned kQueries = Queries;
  static constexpr unsigned kGroup = kernels::kCachedBlockValues;

  uint4 halves[most_key_size(Queries) / kGroup][Queries][4];
  float units[Queries];  ///< What a query's halves must be multiplied with.
  float scores[kPositions][Queries + 4];
  const std::byte* keys[kPositions];
  const float* queries[Queries];

  /// Rounds them, each scaled by a power of two that brings it into f16's range. The block meets first.
  __device__ void take_queries(unsigned size) {
    __syncthreads();
    for (unsigned query = threadIdx.x / 8; query < Queries; query += kAttentionThreads / 8)
      round_query(query, size);
  }

  __device__ void score(kernels::CacheFormat format, unsigned size) {
    float sums[Queries / kSliceQueries][4] = {};
    __syncthreads();
    with_half_reader(format, [&](auto read) { add_groups((size + kGroup - 1) / kGroup, read, sums); });
#pragma unroll
    for (unsigned index = 0; index < Queries / 4; ++index) {
      const unsigned query = index / 2 * 8 + threadIdx.x % kWarp / 4;
      scores[threadIdx.x / kWarp * 8 + threadIdx.x % 4 * 2 + index % 2][query] =
          sums[index / 4][index % 4] * (units[query] * unit_of_halves(format));
    }
  }

 private:
  /// Eight threads share a query.
  __device__ void round_query(unsigned query, unsigned size) {
    const float* values = queries[query];
    uint32_t largest = 0;
#pragma unroll 8
    for (unsigned i = threadIdx.x % 8; i < size; i += 8)
      largest = std::max(largest, std::bit_cast<uint32_t>(values[i]) & INT32_MAX);
    for (int lanes = 1; lanes < 8; lanes *= 2) largest = std::max(largest, from_partner(largest, lanes));
    // The largest magnitude gets the exponent 13. The bounds keep the unit and its inverse normal.
    const auto unit = std::bit_cast<float>((std::clamp(largest >> 23, 27U, 254U) - 13) << 23);
    const float factor = 1 / unit;
    const auto value = [&](unsigned i) { return i < size ? values[i] * factor : 0; };
    if (threadIdx.x % 8 == 0) units[query] = unit;
    for (unsigned i = threadIdx.x % 8 * 8; i / kGroup * kGroup < size; i += 64) {
      halves[i / kGroup][query][i / 8 % 4] = {
          pack_halves(value(i), value(i + 1)), pack_halves(value(i + 2), value(i + 3)),
          pack_halves(value(i + 4), value(i + 5)), pack_halves(value(i + 6), value(i + 7))};
    }
  }

  template <typename Reader>
  __device__ void add_groups(unsigned groups, Reader read, float (&sums)[Queries / kSliceQueries][4]) const {
    constexpr unsigned kAtOnce = 6;
    const std::byte* key = keys[threadIdx.x / 4];
    for (unsigned first = 0; first < groups; first += kAtOnce) {
      std::array<uint4, kAtOnce> eights;
#pragma unroll
      for (unsigned i = 0; i < kAtOnce; ++i)
        eights[i] = read(key, std::min(first + i, groups - 1) * kGroup + threadIdx.x % 4 * 8);
#pragma unroll
      for (unsigned i = 0; i < kAtOnce; ++i) {
        if (first + i < groups) add_group(first + i, eights[i], sums);
      }
    }
  }

  __device__ void add_group(unsigned group, uint4 key, float (&sums)[Queries / kSliceQueries][4]) const {
#pragma unroll
    for (unsigned slice = 0; slice < Queries / kSliceQueries; ++slice) {
      const unsigned query = slice * kSliceQueries + threadIdx.x % kWarp / 4;
      const uint4 upper = halves[group][query][threadIdx.x % 4];
      const uint4 lower = halves[group][query + 8][threadIdx.x % 4];
      multiply_halves({upper.x, lower.x, upper.y, lower.y}, {key.x, key.y}, sums[slice]);
      multiply_halves({upper.z, lower.z, upper.w, lower.w}, {key.z, key.w}, sums[slice]);
    }
  }
};

}  // namespace numoe::backend::cuda
