#pragma once

#include <immintrin.h>

#include "kernels/avx2/gather.h"
#include "kernels/half.h"
#include "kernels/matmul_kernel.h"

namespace numoe::kernels::avx2 {

/// The operations from which simd/ builds its kernels.
struct Isa {
  using Floats = __m256;
  using Ints [[gnu::vector_size(32)]] = uint32_t;
  using Shorts [[gnu::vector_size(32)]] = int16_t;
  using Bytes [[gnu::vector_size(32)]] = int8_t;
  using SignedInts [[gnu::vector_size(32)]] = int32_t;

  static constexpr size_t kLanes = 8;
  static constexpr size_t kRegisterBytes = 16 * sizeof(Ints);
  /// How many vectors of attention's sums fit the registers beside their factors.
  static constexpr size_t kFloatSums = 12;
  static constexpr size_t kIntegerSums = 8;
  static constexpr bool kHasExcess = true;

  static __m256i raw(Ints vector) { return reinterpret_cast<__m256i>(vector); }
  static Ints ints(__m256i vector) { return reinterpret_cast<Ints>(vector); }
  static __m128i load_half(const void* at) { return _mm_loadu_si128(static_cast<const __m128i*>(at)); }
  static __m128i load_quarter(const void* at) { return _mm_loadl_epi64(static_cast<const __m128i*>(at)); }
  static __m256i lanes_below(size_t first, size_t end) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(end - first)),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }

  static Ints load(const std::byte* at) {
    return ints(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at)));
  }
  static Ints broadcast(int32_t value) { return ints(_mm256_set1_epi32(value)); }
  static Floats broadcast(float value) { return _mm256_set1_ps(value); }
  /// Each run of eight lanes gets the same eight values.
  static Floats repeat_eight(const float* values) { return floats(values); }
  /// Reads values[first…], as far as values[end].
  static Floats load_below(const float* values, size_t first, size_t end) {
    return first + kLanes <= end ? floats(values + first)
                                 : _mm256_maskload_ps(values + first, lanes_below(first, end));
  }
  static void store_below(float* values, size_t first, size_t end, Floats vector) {
    if (first + kLanes <= end) return _mm256_storeu_ps(values + first, vector);
    _mm256_maskstore_ps(values + first, lanes_below(first, end), vector);
  }

  static Floats floats(const float* values) { return _mm256_loadu_ps(values); }
  static Floats floats(const F16* values) { return _mm256_cvtph_ps(load_half(values)); }
  static Floats floats(const Bf16* values) {
    return reinterpret_cast<Floats>(ints(_mm256_cvtepu16_epi32(load_half(values))) << 16);
  }
  static Ints widen(const int8_t* values) { return ints(_mm256_cvtepi8_epi32(load_quarter(values))); }
  static Floats floats(const int8_t* values) { return to_floats(widen(values)); }
  static Floats broadcast(F16 value) {
    return _mm256_cvtph_ps(_mm_set1_epi16(static_cast<int16_t>(value.bits)));
  }
  static Floats floats_of_high_f16(const std::byte* at) {
    return _mm256_cvtph_ps(_mm_slli_epi16(_mm_cvtepu8_epi16(load_quarter(at)), 7));
  }
  static Floats to_floats(Ints vector) { return _mm256_cvtepi32_ps(raw(vector)); }
  static Shorts widen_bytes(const std::byte* at) {
    return reinterpret_cast<Shorts>(_mm256_cvtepi8_epi16(load_half(at)));
  }

  /// Each run of four lanes gets the sums of that run's two pairs in `a`, and then in `b`.
  static Floats add_neighbours(Floats a, Floats b) {
    return _mm256_shuffle_ps(a, b, 0b10'00'10'00) + _mm256_shuffle_ps(a, b, 0b11'01'11'01);
  }
  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }
  /// In each lane, the sum of the products of its two signed halves.
  static Ints multiply_pairs(Ints a, Ints b) { return ints(_mm256_madd_epi16(raw(a), raw(b))); }
  /// sums[i] += a[i][0] · b[0] + a[i][1] · b[1], as `multiply_pairs` multiplies. With kHasExcess it also adds
  /// a[i][0] · a[i][1] and b[0] · b[1], which halves the multiplications; see winograd.h.
  static void add_products(Ints (&sums)[2], const Ints (&a)[2][2], const Ints (&b)[2]) {
    const auto add = [](Ints x, Ints y) { return ints(_mm256_add_epi16(raw(x), raw(y))); };
    sums[0] = in_register(sums[0] + multiply_pairs(add(a[0][0], b[1]), add(a[0][1], b[0])));
    sums[1] = in_register(sums[1] + multiply_pairs(add(a[1][0], b[1]), add(a[1][1], b[0])));
  }
  /// Each lane gets the low half of that in `low`, and above it the low half of that in `high`.
  static Ints join_halves(Ints low, Ints high) {
    return ints(_mm256_blend_epi16(raw(low), raw(high << 16), 0xAA));
  }
  /// For each byte, that entry of 16, or 0 if it is negative.
  static Ints look_up(const uint8_t* table, Ints indices) {
    return ints(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_half(table)), raw(indices)));
  }

  template <typename IndexOf>
  static Ints gather(const uint32_t* entries, const IndexOf& index_of) {
    return ints(gather_eight(entries, index_of));
  }

  /// Stops GCC from loading a vector again for each use.
  static Floats loaded_once(Floats vector) {
    asm("" : "+x"(vector));
    return vector;
  }
  /// The same, and also stops it from regrouping a chain of additions into a tree
  /// whose partial sums would not fit the registers.
  template <typename Vector>
  static Vector in_register(Vector vector) {
    asm volatile("" : "+x"(vector));
    return vector;
  }

  /// Writes InputBlock::shorts, and returns the sum of a0 · a1 + a2 · a3 over the quads.
  template <size_t Count>
  static int32_t interleave(const std::array<int16_t, Count>& codes, int16_t* shorts) {
    Ints products{};
    for (size_t i = 0; i < Count; i += 2 * kLanes) {
      const __m256i in_order = raw(load(reinterpret_cast<const std::byte*>(&codes[i])));
      const __m256i quads =
          _mm256_shufflehi_epi16(_mm256_shufflelo_epi16(in_order, 0b11'01'10'00), 0b11'01'10'00);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(shorts + i), quads);
      products += multiply_pairs(ints(quads), ints(_mm256_srli_epi64(quads, 32)));
    }
    return static_cast<int32_t>(products[0] + products[2] + products[4] + products[6]);
  }
};

}  // namespace numoe::kernels::avx2
