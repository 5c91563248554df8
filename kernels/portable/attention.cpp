#include <algorithm>
#include <cmath>

#include "kernels/formats/cached_row.h"
#include "kernels/portable/portable.h"

namespace numoe::kernels::portable {
namespace {

template <typename Block>
float value_at(const std::byte* row, size_t index) {
  return blocks_of<Block>(row)[index / kCachedBlockValues].value(index % kCachedBlockValues);
}

void prepare(std::span<const float> query, PreparedQuery& prepared) noexcept {
  std::ranges::copy(query, prepared.room.begin());
}

template <typename Block>
void score(const CachedRows& keys, std::span<const PreparedQuery> queries, float* scores) noexcept {
  for (const auto& [query] : queries) {
    for (size_t row = 0; row < keys.rows.size(); ++row) {
      // Eight sums that then merge with their neighbours, which is the order that a vector unit finds cheap.
      std::array<float, 8> sums{};
      for (size_t i = 0; i < keys.width; ++i)
        sums[i % 8] = std::fma(value_at<Block>(keys.rows[row], i), query[i], sums[i % 8]);
      scores[row] = ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
    }
    scores += kBlockPositions;
  }
}

template <typename Block>
void mix(const CachedRows& values, const float* weights, std::span<const SoftmaxBlend> blends,
         float* out) noexcept {
  for (const SoftmaxBlend& blend : blends) {
    for (size_t i = 0; i < values.width && !blend.adds_nothing; ++i) {
      float sum = 0;
      for (size_t row = 0; row < values.rows.size(); ++row)
        sum = std::fma(value_at<Block>(values.rows[row], i), weights[row], sum);
      out[i] = blend.replaces ? sum : blend.own_factor * out[i] + blend.added_factor * sum;
    }
    weights += kBlockPositions;
    out += values.width;
  }
}

}  // namespace

constinit const std::array<CacheKernels, kCacheFormatCount> kCacheKernels =
    for_cache_formats([]<typename Block>() {
      return CacheKernels{prepare, score<Block>, mix<Block>, 1, 0};
    });

}  // namespace numoe::kernels::portable
