#pragma once

// The dot products of a tile of queries with one block of cached keys, with the sums of the portable kernels.

#include "backend/cuda/cached_values.h"

namespace numoe::backend::cuda {

inline constexpr unsigned kPositions = kernels::kBlockPositions;
inline constexpr unsigned kAttentionThreads = 4 * kPositions;
// The queries of a tile.
inline constexpr unsigned kSmallTile = 4;
inline constexpr unsigned kLargeTile = 32;

/// It lives in shared memory.
template <unsigned Queries>
struct ScoreTile {
  static constexpr unsigned kQueries = Queries;
  static constexpr unsigned kThreadQueries = std::min(Queries, 8U);
  static constexpr unsigned kThreadPositions = Queries / kThreadQueries;
  /// The part of the keys and queries that is at hand at once. Few queries leave room for more.
  static constexpr unsigned kStrip = Queries == kThreadQueries ? 128 : 64;

  alignas(16) float key_strip[kPositions][kStrip + 8];
  alignas(16) float2 query_strip[Queries / 2][kStrip];  ///< One read gives two indices of two queries.
  alignas(16) float scores[kPositions][Queries + 4];
  const std::byte* keys[kPositions];
  const float* queries[Queries];

  /// It reads them anew for each block of keys.
  __device__ void take_queries(unsigned /*size*/) {}

  /// The block meets before it reads `keys` and `queries`, but not after it has written the `scores`.
  __device__ void score(kernels::CacheFormat format, unsigned size) {
    ScoreSums sums{};
    for (unsigned first = 0; first < size; first += kStrip) {
      __syncthreads();
      with_reader(format, [&](auto read) { fetch_strips(first, size, read); });
      __syncthreads();
      add_strips(sums);
    }
#pragma unroll
    for (unsigned index = 0; index < Queries; ++index) {
      const float2 two = sums[index / kThreadQueries][index % kThreadQueries];
      float sum = two.x + two.y;
      sum += from_partner(sum, 1);
      sum += from_partner(sum, 2);
      if (threadIdx.x % 4 == index % 4)
        scores[position_of(index / kThreadQueries)][query_of(index % kThreadQueries)] = sum;
    }
  }

 private:
  /// Of each score's eight sums, a thread has two.
  using ScoreSums = std::array<std::array<float2, kThreadQueries>, kThreadPositions>;
  static constexpr unsigned kPositionThreads = kPositions / kThreadPositions;

  __device__ static unsigned position_of(unsigned i) {
    return threadIdx.x / 4 % kPositionThreads + i * kPositionThreads;
  }
  __device__ static unsigned query_of(unsigned i) {
    return threadIdx.x / 4 / kPositionThreads * kThreadQueries + i;
  }

  /// Beyond `size` both are 0, since cached rows are padded with zeros.
  template <typename Reader>
  __device__ void fetch_strips(unsigned first, unsigned size, Reader read) {
    constexpr unsigned kRowThreads = kStrip / 4;
    constexpr unsigned kRowStep = kAttentionThreads / kRowThreads;
    constexpr unsigned kPairStep = kAttentionThreads / kStrip;
    const unsigned column = threadIdx.x % kRowThreads * 4;
    const unsigned index = first + threadIdx.x % kStrip;
    std::array<FourFloats, kPositions / kRowStep> of_keys{};
    std::array<float2, Queries / 2 / kPairStep> of_queries{};
#pragma unroll
    for (unsigned i = 0; i < of_queries.size(); ++i) {
      const unsigned query = 2 * (i * kPairStep + threadIdx.x / kStrip);
      if (index < size) of_queries[i] = {queries[query][index], queries[query + 1][index]};
    }
    if (first + column < size) {
#pragma unroll
      for (unsigned i = 0; i < of_keys.size(); ++i)
        of_keys[i] = read(keys[i * kRowStep + threadIdx.x / kRowThreads], first + column);
    }
#pragma unroll
    for (unsigned i = 0; i < of_queries.size(); ++i)
      query_strip[i * kPairStep + threadIdx.x / kStrip][index - first] = of_queries[i];
#pragma unroll
    for (unsigned i = 0; i < of_keys.size(); ++i)
      *reinterpret_cast<FourFloats*>(&key_strip[i * kRowStep + threadIdx.x / kRowThreads][column]) =
          of_keys[i];
  }

  __device__ void add_strips(ScoreSums& sums) const {
#pragma unroll 4
    for (unsigned step = 0; step < kStrip; step += 8) {
      const unsigned index = step + threadIdx.x % 4 * 2;
#pragma unroll
      for (unsigned pair = 0; pair < kThreadQueries / 2 * kThreadPositions; ++pair) {
        const unsigned position = pair % kThreadPositions;
        const unsigned query = pair / kThreadPositions * 2;
        const float2 key = *reinterpret_cast<const float2*>(&key_strip[position_of(position)][index]);
        const float4 both = *reinterpret_cast<const float4*>(&query_strip[query_of(query) / 2][index]);
        float2* sum = &sums[position][query];
        sum[0] = {fmaf(key.x, both.x, sum[0].x), fmaf(key.y, both.z, sum[0].y)};
        sum[1] = {fmaf(key.x, both.y, sum[1].x), fmaf(key.y, both.w, sum[1].y)};
      }
    }
  }
};

}  // namespace numoe::backend::cuda
