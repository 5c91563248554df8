#pragma once

// How threads share a row, and sum over it in the CPUs' order.

#include <array>
#include <cmath>

#include "backend/cuda/intrinsics.h"

namespace numoe::backend::cuda {

inline constexpr unsigned kStepThreads = 512;  ///< No block that uses a Team has more.

/// A thread reads several values before it writes any, so that their latencies overlap.
inline constexpr unsigned kColumnsAtOnce = 4;
using Columns = std::array<float, kColumnsAtOnce>;

/// Adds a number of each lane, in their order. The whole warp calls it.
__device__ inline float add_lanes(float own) {
  __shared__ float all[kStepThreads];
  __syncwarp();  // Until then, others may be reading those of the last call.
  all[threadIdx.x] = own;
  __syncwarp();
  float total = 0;
#pragma unroll
  for (unsigned lane = 0; lane < kWarp; ++lane) total += all[threadIdx.x / kWarp * kWarp + lane];
  return total;
}

/// With the 32 sums of the CPUs' `sum_of_terms`. The whole warp calls it.
template <typename Term>
__device__ float warp_sum(size_t count, const Term& term) {
  constexpr unsigned kAtOnce = 32;
  const auto size = static_cast<unsigned>(count);
  float sum = 0;
  for (unsigned first = threadIdx.x % kWarp; first < size; first += kAtOnce * kWarp) {
    std::array<float, kAtOnce> batch;
#pragma unroll
    for (unsigned i = 0; i < kAtOnce; ++i) batch[i] = first + i * kWarp < size ? term(first + i * kWarp) : 0;
#pragma unroll
    for (const float value : batch) sum += value;
  }
  return add_lanes(sum);
}

__device__ inline float warp_dot(const float* a, const float* b, size_t count) {
  return warp_sum(count, [&](unsigned i) { return a[i] * b[i]; });
}

__device__ inline float warp_mean(const float* values, size_t count) {
  return warp_sum(count, [&](unsigned i) { return values[i]; }) / static_cast<float>(count);
}

__device__ inline float warp_mean_square(const float* values, size_t count) {
  return warp_sum(count, [&](unsigned i) { return values[i] * values[i]; }) / static_cast<float>(count);
}

/// As kernels::inverse_rms.
__device__ inline float inverse_rms(float mean_square, float epsilon) {
  return mean_square == INFINITY ? NAN : 1.0F / sqrtf(mean_square + epsilon);
}

/// The threads that share a row: the block, or a warp for each of several heads.
struct Team {
  unsigned size = kStepThreads;
  unsigned member = threadIdx.x & (size - 1);

  __device__ void meet() const {
    if (size == kWarp)
      __syncwarp();
    else
      __syncthreads();
  }

  /// Gives all members what the first warp computes. They must meet again before the next call.
  template <typename Compute>
  __device__ float from_first_warp(const Compute& compute) const {
    __shared__ float results[kStepThreads / kWarp];
    float& result = results[(threadIdx.x - member) / kWarp];
    if (member < kWarp) {
      const float found = compute();
      if (member == 0) result = found;
    }
    meet();
    return result;
  }

  /// Calls `use` with the first of each set of this member's columns.
  template <typename Use>
  __device__ void for_columns(size_t width, const Use& use) const {
    for (unsigned first = member; first < width; first += kColumnsAtOnce * size) use(first);
  }

  /// Columns beyond the width read as 1.
  [[nodiscard]] __device__ Columns read(const float* row, unsigned first, size_t width) const {
    Columns columns;
#pragma unroll
    for (unsigned i = 0; i < kColumnsAtOnce; ++i)
      columns[i] = first + i * size < width ? row[first + i * size] : 1;
    return columns;
  }

  __device__ void write(const Columns& columns, float scale, float* row, unsigned first, size_t width) const {
#pragma unroll
    for (unsigned i = 0; i < kColumnsAtOnce; ++i) {
      if (first + i * size < width) row[first + i * size] = columns[i] * scale;
    }
  }
};

}  // namespace numoe::backend::cuda
