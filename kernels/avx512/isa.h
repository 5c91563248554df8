#pragma once

#include <immintrin.h>

#include <algorithm>

#include "kernels/avx2/gather.h"
#include "kernels/half.h"
#include "kernels/matmul_kernel.h"

namespace numoe::kernels::avx512 {

/// As in avx2/isa.h. A vector holds all rows of a panel.
struct Isa {
  using Floats = __m512;
  using Ints [[gnu::vector_size(64)]] = uint32_t;
  using Shorts [[gnu::vector_size(64)]] = int16_t;
  using Bytes [[gnu::vector_size(64)]] = int8_t;
  using SignedInts [[gnu::vector_size(64)]] = int32_t;

  static constexpr size_t kLanes = 16;
  static constexpr size_t kRegisterBytes = 32 * sizeof(Ints);
  static constexpr size_t kFloatSums = 24;
  static constexpr size_t kIntegerSums = 24;
  static constexpr bool kHasExcess = false;

  static __m512i raw(Ints vector) { return reinterpret_cast<__m512i>(vector); }
  static Ints ints(__m512i vector) { return reinterpret_cast<Ints>(vector); }
  static __m256i load_half(const void* at) { return _mm256_loadu_si256(static_cast<const __m256i*>(at)); }
  static __m128i load_quarter(const void* at) { return _mm_loadu_si128(static_cast<const __m128i*>(at)); }
  static __mmask16 lanes_below(size_t first, size_t end) {
    return static_cast<__mmask16>((1U << std::min(std::max(first, end) - first, kLanes)) - 1);
  }

  static Ints load(const std::byte* at) { return ints(_mm512_loadu_si512(at)); }
  static Ints broadcast(int32_t value) { return ints(_mm512_set1_epi32(value)); }
  static Floats broadcast(float value) { return _mm512_set1_ps(value); }
  static Floats repeat_eight(const float* values) {
    return reinterpret_cast<Floats>(
        _mm512_broadcast_f64x4(reinterpret_cast<__m256d>(_mm256_loadu_ps(values))));
  }
  static Floats load_below(const float* values, size_t first, size_t end) {
    return _mm512_maskz_loadu_ps(lanes_below(first, end), values + first);
  }
  static void store_below(float* values, size_t first, size_t end, Floats vector) {
    _mm512_mask_storeu_ps(values + first, lanes_below(first, end), vector);
  }

  static Floats floats(const float* values) { return _mm512_loadu_ps(values); }
  static Floats floats(const F16* values) { return _mm512_cvtph_ps(load_half(values)); }
  static Floats floats(const Bf16* values) {
    return reinterpret_cast<Floats>(ints(_mm512_cvtepu16_epi32(load_half(values))) << 16);
  }
  static Ints widen(const int8_t* values) { return ints(_mm512_cvtepi8_epi32(load_quarter(values))); }
  static Floats floats(const int8_t* values) { return to_floats(widen(values)); }
  static Floats broadcast(F16 value) {
    return _mm512_cvtph_ps(_mm256_set1_epi16(static_cast<int16_t>(value.bits)));
  }
  static Floats floats_of_high_f16(const std::byte* at) {
    return _mm512_cvtph_ps(_mm256_slli_epi16(_mm256_cvtepu8_epi16(load_quarter(at)), 7));
  }
  static Floats to_floats(Ints vector) {
    return __builtin_convertvector(reinterpret_cast<SignedInts>(vector), Floats);
  }
  static Shorts widen_bytes(const std::byte* at) {
    return reinterpret_cast<Shorts>(_mm512_cvtepi8_epi16(load_half(at)));
  }

  static Floats add_neighbours(Floats a, Floats b) {
    return _mm512_shuffle_ps(a, b, 0b10'00'10'00) + _mm512_shuffle_ps(a, b, 0b11'01'11'01);
  }
  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }
  static Ints multiply_pairs(Ints a, Ints b) { return ints(_mm512_madd_epi16(raw(a), raw(b))); }
  static void add_products(Ints (&sums)[2], const Ints (&a)[2][2], const Ints (&b)[2]) {
    for (size_t i = 0; i < 4; ++i)
      sums[i % 2] = ints(_mm512_dpwssd_epi32(raw(sums[i % 2]), raw(a[i % 2][i / 2]), raw(b[i / 2])));
  }
  static Ints join_halves(Ints low, Ints high) { return (low & 0xFFFFU) | high << 16; }
  static Ints look_up(const uint8_t* table, Ints indices) {
    return ints(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_quarter(table)), raw(indices)));
  }

  template <typename IndexOf>
  static Ints gather(const uint32_t* entries, const IndexOf& index_of) {
    const __m256i low = avx2::gather_eight(entries, index_of);
    const __m256i high = avx2::gather_eight(entries, [&](size_t lane) { return index_of(lane + 8); });
    return ints(_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1));
  }

  static Floats loaded_once(Floats vector) {
#ifdef __AVX512F__  // The tests' emulation has no such registers.
    asm("" : "+v"(vector));
#endif
    return vector;
  }
  /// There are registers enough here.
  template <typename Vector>
  static Vector in_register(Vector vector) {
    return vector;
  }
};

}  // namespace numoe::kernels::avx512
