#pragma once

// The attention of a tile of queries over one block of positions, with the sums of the portable kernels.

#include "backend/cuda/cached_values.h"
#include "backend/operations.h"
#include "kernels/softmax_merge.h"

namespace numoe::backend::cuda {

inline constexpr unsigned kPositions = kernels::kBlockPositions;
inline constexpr unsigned kAttentionThreads = 4 * kPositions;

__device__ inline FourFloats blend(const kernels::SoftmaxBlend& how, const FourFloats& own,
                                   FourFloats added) {
  if (how.replaces) return added;
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) added[i] = how.own_factor * own[i] + how.added_factor * added[i];
  return added;
}

/// A tile of queries, in shared memory. Queries beyond `count` repeat the last one.
template <unsigned Queries>
struct AttentionTile {
  static constexpr unsigned kThreadQueries = std::min(Queries, 8U);
  static constexpr unsigned kThreadPositions = Queries / kThreadQueries;
  /// The part of the keys and queries that is at hand at once. Few queries leave room for more.
  static constexpr unsigned kStrip = Queries == kThreadQueries ? 128 : 64;

  alignas(16) float key_strip[kPositions][kStrip + 8];
  alignas(16) float2 query_strip[Queries / 2][kStrip];  ///< One read gives two indices of two queries.
  alignas(16) float scores[kPositions][Queries + 4];
  const std::byte* keys[kPositions];
  const std::byte* values[kPositions];
  const float* queries[Queries];
  FourFloats* partials[Queries];
  uint2 visible[Queries];  ///< The first position and the end.
  kernels::SoftmaxBlend blends[Queries];
  kernels::SoftmaxPart parts[Queries];
  unsigned count;

  /// Merges the block that starts at position `first` into the partials. `seen` are those of its positions
  /// that any query sees.
  __device__ void attend(const Attention& attention, unsigned first, uint2 seen) {
    score(attention.first().keys.format, static_cast<unsigned>(attention.first().keys.width));
    __syncthreads();
    if (threadIdx.x < 8 * Queries) exponentiate(first, attention.scale);
    __syncthreads();
    const auto fours = static_cast<unsigned>(ceil_div(attention.value_size, 4));
    for (unsigned index = threadIdx.x; index < fours * kThreadPositions; index += kAttentionThreads) {
      Mixed sums{};
      const unsigned first_query = index / fours * kThreadQueries;
      with_reader(attention.first().values.format,
                  [&](auto read) { mix(seen, index % fours, first_query, read, sums); });
      merge(index % fours, first_query, sums);
    }
    __syncthreads();
  }

 private:
  /// Of each score's eight sums, a thread has two.
  using ScoreSums = std::array<std::array<float2, kThreadQueries>, kThreadPositions>;
  using Mixed = std::array<FourFloats, kThreadQueries>;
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
