#pragma once

// Two ways to multiply a quad of unsigned values with the inputs. A *run* of quads is summed in the Dot's own
// form, and `finish` makes a 32-bit sum of it.

#include "kernels/avx2/isa.h"
#include "kernels/formats/inputs.h"
#include "kernels/unaligned.h"

namespace numoe::kernels::avx2 {

using Ints = Isa::Ints;

template <typename Number>
Ints broadcast_four_bytes(const Number* at) {
  return Isa::broadcast(load_unaligned<int32_t>(at));
}

/// Both halves of each lane get half Which of it.
template <size_t Which>
Isa::Shorts repeat_half(Isa::Shorts pair) {
  static constexpr auto kPlaces = [] {
    std::array<uint8_t, 32> places{};
    for (size_t i = 0; i < places.size(); ++i)
      places[i] = static_cast<uint8_t>(i % 16 / 4 * 4 + 2 * Which + i % 2);
    return places;
  }();
  return reinterpret_cast<Isa::Shorts>(
      _mm256_shuffle_epi8(reinterpret_cast<__m256i>(pair), std::bit_cast<__m256i>(kPlaces)));
}

/// For small values. A run stays in 16 bits for as long as it cannot overflow, so a quad takes one
/// multiplication.
struct ByteDot {
  using Weights = Ints;

  static constexpr size_t quads_in_a_run(Arithmetic kind) { return kind.quads_in_16_bits; }

  static Weights prepare(Ints values) { return Isa::in_register(values); }
  template <typename Block>
  static Ints load(const Block& block, size_t index) {
    return Isa::in_register(broadcast_four_bytes(&block.bytes[index]));
  }
  static Ints start(Weights weights, Ints codes) {
    return Isa::ints(_mm256_maddubs_epi16(Isa::raw(weights), Isa::raw(codes)));
  }
  static Ints add(Ints run, Weights weights, Ints codes) {
    return Isa::in_register(Isa::ints(_mm256_add_epi16(Isa::raw(run), Isa::raw(start(weights, codes)))));
  }
  template <size_t Which>
  static Ints multiplier(Isa::Shorts pair) {
    return reinterpret_cast<Ints>(repeat_half<Which>(pair));
  }
  static Ints finish(Ints run, Ints multiplier = Ints{} + 0x00010001U) {
    return Isa::multiply_pairs(run, multiplier);
  }
};

/// A quad widened to 16 bits: even = (w0, w2) and odd = (w1, w3).
struct EvenAndOdd {
  Ints even;
  Ints odd;

  static EvenAndOdd of_bytes(Ints bytes) {
    return {bytes & 0x00FF00FFU, Isa::ints(_mm256_srli_epi16(Isa::raw(bytes), 8))};
  }
  template <typename Block>
  static EvenAndOdd of_inputs(const Block& block, size_t index) {
    return {broadcast_four_bytes(&block.shorts[index]), broadcast_four_bytes(&block.shorts[index + 2])};
  }
};

/// For values that would saturate vpmaddubsw.
struct ShortDot {
  using Weights = EvenAndOdd;

  static constexpr size_t quads_in_a_run(Arithmetic kind) { return kind.sub_block / kQuadCodes; }

  static Weights prepare(Ints values) { return Weights::of_bytes(values); }
  template <typename Block>
  static EvenAndOdd load(const Block& block, size_t index) {
    return EvenAndOdd::of_inputs(block, index);
  }
  static Ints start(Weights weights, EvenAndOdd codes) {
    return Isa::in_register(Isa::multiply_pairs(weights.even, codes.even) +
                            Isa::multiply_pairs(weights.odd, codes.odd));
  }
  static Ints add(Ints run, Weights weights, EvenAndOdd codes) {
    return Isa::in_register(run + start(weights, codes));
  }
  template <size_t Which>
  static Ints multiplier(Isa::Shorts pair) {
    return Isa::ints(_mm256_srai_epi32(Isa::raw(reinterpret_cast<Ints>(pair) << (Which == 0 ? 16 : 0)), 16));
  }
  static Ints finish(Ints run) { return run; }
  static Ints finish(Ints run, Ints multiplier) { return run * multiplier; }
};

}  // namespace numoe::kernels::avx2
