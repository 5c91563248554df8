#pragma once

// The RowKernels, as plain loops that each instruction set vectorises in its own way under its own Tag.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/kernel_set.h"

namespace numoe::kernels {

// Separate sums, because the compiler may not reorder the additions of a single one into a vector.
template <typename Term>
float sum_of_terms(size_t count, const Term& term) {
  constexpr size_t kSums = 32;
  std::array<float, kSums> sums{};
  size_t done = 0;
  for (; done + kSums <= count; done += kSums) {
    for (size_t i = 0; i < kSums; ++i) sums[i] += term(done + i);
  }
  for (size_t i = 0; done + i < count; ++i) sums[i] += term(done + i);
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

/// Integers that are in the order of the floats, and that leave not even NaN unordered. It is its own
/// inverse.
constexpr int32_t rank_of(float value) {
  const auto bits = std::bit_cast<int32_t>(value);
  return bits ^ ((bits >> 31) & INT32_MAX);
}

inline uint32_t count_above(std::span<const float> ranks, int32_t threshold) {
  uint32_t count = 0;
  for (const float rank : ranks) count += std::bit_cast<int32_t>(rank) > threshold ? 1 : 0;
  return count;
}

template <typename Tag>
struct RowLoops {
  [[gnu::flatten]] static void rms_norm(std::span<const float> x, std::span<const float> weight,
                                        float epsilon, float* out) noexcept {
    const float mean_square =
        sum_of_terms(x.size(), [&](size_t i) { return x[i] * x[i]; }) / static_cast<float>(x.size());
    // An overflowed sum must show as NaN; dividing by it would hide it as a row of zeros.
    const float factor = std::isinf(mean_square) ? NAN : 1.0F / std::sqrt(mean_square + epsilon);
    if (weight.empty()) {
      for (size_t i = 0; i < x.size(); ++i) out[i] = x[i] * factor;
    } else {
      for (size_t i = 0; i < x.size(); ++i) out[i] = x[i] * factor * weight[i];
    }
  }

  [[gnu::flatten]] static void add_scaled(std::span<float> sum, const float* addend, float factor) noexcept {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * addend[i];
  }

  [[gnu::flatten]] static void add_rectified(std::span<float> sum, const float* addend,
                                             float factor) noexcept {
    // x + |x| is twice max(x, 0), exactly, and needs no comparison that would keep the loop from vectorising.
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor / 2 * (addend[i] + std::abs(addend[i]));
  }

  [[gnu::flatten]] static void add_product(std::span<float> sum, const float* a, const float* b) noexcept {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += a[i] * b[i];
  }

  [[gnu::flatten]] static void blend(std::span<float> sum, float sum_factor, const float* addend,
                                     float addend_factor) noexcept {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] = sum_factor * sum[i] + addend_factor * addend[i];
  }

  // Bisects for the least chosen score. Counting vectorises, whereas partitioning mispredicts at every value.
  [[gnu::flatten]] static void choose_largest(std::span<float> scores, std::span<uint32_t> chosen) noexcept {
    for (float& score : scores) score = std::bit_cast<float>(rank_of(score));
    int32_t least = INT32_MIN;
    for (int32_t most = INT32_MAX; least < most;) {
      const int32_t middle = std::midpoint(least, most);
      const size_t above = count_above(scores, middle);
      // With exactly enough above it, both bounds move, which ends the search.
      if (above >= chosen.size()) least = middle + 1;
      if (above <= chosen.size()) most = middle;
    }
    size_t ties = chosen.size() - count_above(scores, least);
    for (uint32_t index = 0, count = 0; count < chosen.size(); ++index) {
      const auto rank = std::bit_cast<int32_t>(scores[index]);
      if (rank == least && ties == 0) continue;
      ties -= rank == least ? 1 : 0;
      chosen[count] = index;
      count += rank >= least ? 1 : 0;
    }
  }

  [[gnu::flatten]] static void rotate_pairs(float* head, std::span<const Rotation> rotations,
                                            RopePairing pairing) noexcept {
    const size_t pairs = rotations.size();
    if (pairing == RopePairing::kAdjacent) {
      for (size_t i = 0; i < pairs; ++i) rotate(head[2 * i], head[2 * i + 1], rotations[i]);
    } else {
      for (size_t i = 0; i < pairs; ++i) rotate(head[i], head[i + pairs], rotations[i]);
    }
  }

  static constexpr RowKernels kAll{rms_norm, add_scaled,   add_rectified, add_product,
                                   blend,    rotate_pairs, choose_largest};
};

}  // namespace numoe::kernels
