#pragma once

#include "kernels/avx2/vectors.h"

namespace numoe::kernels::avx2 {

/// The operations from which simd/ builds its kernels.
struct Isa {
  using Floats = __m256;
  using Ints [[gnu::vector_size(32)]] = uint32_t;
  using Shorts [[gnu::vector_size(32)]] = int16_t;
  using Bytes [[gnu::vector_size(32)]] = int8_t;

  static constexpr size_t kLanes = avx2::kLanes;
  static constexpr size_t kRegisterBytes = 16 * sizeof(Ints);

  static __m256i raw(Ints vector) { return reinterpret_cast<__m256i>(vector); }
  static Ints ints(__m256i vector) { return reinterpret_cast<Ints>(vector); }

  static Ints load(const std::byte* at) {
    return ints(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at)));
  }
  static Ints broadcast(int32_t value) { return ints(_mm256_set1_epi32(value)); }
  static Floats broadcast(float value) { return _mm256_set1_ps(value); }
  static Floats load_below(const float* values, size_t first, size_t end) {
    return avx2::load_below(values, first, end);
  }
  static void store_below(float* values, size_t first, size_t end, Floats vector) {
    avx2::store_below(values, first, end, vector);
  }

  template <typename Element>
  static Floats floats(const Element* values) {
    return load_floats(values);
  }
  static Floats floats_of_high_f16(const std::byte* at) {
    return _mm256_cvtph_ps(
        _mm_slli_epi16(_mm_cvtepu8_epi16(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(at))), 7));
  }
  static Floats to_floats(Ints vector) { return _mm256_cvtepi32_ps(raw(vector)); }
  static Shorts widen_bytes(const std::byte* at) {
    return reinterpret_cast<Shorts>(
        _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at))));
  }

  static Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }
  /// In each lane, the sum of the products of its two signed halves.
  static Ints multiply_pairs(Ints a, Ints b) { return ints(_mm256_madd_epi16(raw(a), raw(b))); }
  /// For each byte, that entry of 16, or 0 if it is negative.
  static Ints look_up(const uint8_t* table, Ints indices) {
    return ints(_mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table))), raw(indices)));
  }

  /// Stops GCC from loading a vector again for each use, and from regrouping a chain of additions into a tree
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
