#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

#include "kernels/half.h"
#include "kernels/kernel_set.h"
#include "kernels/unrolled.h"

namespace numoe::kernels::avx2 {

inline constexpr size_t kLanes = 8;

inline __m256 load_floats(const float* values) { return _mm256_loadu_ps(values); }

inline __m256 load_floats(const F16* values) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(values)));
}

inline __m256 load_floats(const Bf16* values) {
  const __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(values)));
  return _mm256_castsi256_ps(_mm256_slli_epi32(wide, 16));
}

/// All ones in the lanes whose index, counted from `first`, is below `end`.
inline __m256i lanes_below(size_t first, size_t end) {
  const __m256i limit = _mm256_set1_epi32(static_cast<int>(end - first));
  return _mm256_cmpgt_epi32(limit, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/// Reads values[first…], as far as values[end].
inline __m256 load_below(const float* values, size_t first, size_t end) {
  return first + kLanes <= end ? _mm256_loadu_ps(values + first)
                               : _mm256_maskload_ps(values + first, lanes_below(first, end));
}

/// Writes values[first…], as far as values[end].
inline void store_below(float* values, size_t first, size_t end, __m256 vector) {
  if (first + kLanes <= end) {
    _mm256_storeu_ps(values + first, vector);
  } else {
    _mm256_maskstore_ps(values + first, lanes_below(first, end), vector);
  }
}

/// Combines the lanes in halves, and returns the result in every lane.
template <typename Combine>
__m256 fold_lanes(__m256 vector, const Combine& combine) {
  vector = combine(vector, _mm256_permute2f128_ps(vector, vector, 1));
  vector = combine(vector, _mm256_permute_ps(vector, 0b01'00'11'10));
  return combine(vector, _mm256_permute_ps(vector, 0b10'11'00'01));
}

}  // namespace numoe::kernels::avx2
