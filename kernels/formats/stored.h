#pragma once

// A quantised type is a struct that says how to read its blocks as a file stores them, and is listed at
// the foot of its file:
//
//   kId                 its number in GGUF
//   kLayout             what its weights are made of
//   kStored             the size of its blocks, and where their floats are
//   quad(block, i)      the codes of weights i to i + 3, a byte for each
//   index(block, i)     in its place with a codebook: index i
//   signs(block, e)     a bit for each weight of octet e, if the codebook has signs
//   sub_block(block, s) the multipliers of sub-block s, if it has any
//   scale(block, span), set_scale(block, value)   only if the scale is no plain float
//
// The formats are the work of the ggml, llama.cpp and ik_llama.cpp authors, and the K and IQ families of
// Iwan Kawrakow.

#include <tuple>

#include "kernels/formats/quant_layout.h"
#include "kernels/half.h"
#include "kernels/unaligned.h"

namespace numoe::kernels {

struct StoredLayout {
  size_t block_bytes;
  size_t block_codes = kLongSpan;
  size_t scale_at = 0;
  size_t minimum_at = 0;
  bool subtracts_minimum = false;
  size_t row_prefix = 0;  ///< The bytes of an f16 or f32 scale that comes before a row's blocks.
};

/// A number for each of four rows. Reading rows side by side makes repacking several times faster.
using Four [[gnu::vector_size(16)]] = uint32_t;
inline constexpr size_t kRowsTogether = 4;

struct StoredSubBlock {
  Four k;
  Four extra = {};
};

/// A stored block of each of four rows. Each method takes the byte offset of a part of the block.
struct Stored {
  std::array<const std::byte*, kRowsTogether> rows;
  size_t block_bytes;

  [[nodiscard]] Four word(size_t at) const {
    const auto of = [&](size_t row) { return load_unaligned<uint32_t>(rows[row] + at); };
    return Four{of(0), of(1), of(2), of(3)};
  }

  /// Up to 16 bits, with the part read as one long little-endian integer.
  [[nodiscard]] Four bits(size_t part, size_t first, size_t count) const {
    // Neighbouring fields come from the same word if they can, and no word reaches beyond the block.
    const size_t at =
        std::min(part + (first % 32 + count <= 32 ? first / 32 * 4 : first / 8), block_bytes - 4);
    return word(at) >> (8 * part + first - 8 * at) & ((1U << count) - 1);
  }

  /// Numbers `index` to `index` + 3, a byte for each, of a series of `bits`-bit numbers that fills the lowest
  /// bits of a `stripe` of bytes, then the next bits of the same bytes, and so on, and then the next stripe.
  [[nodiscard]] Four striped_quad(size_t part, size_t bits, size_t stripe, size_t index) const {
    const size_t per_stripe = 8 * stripe / bits;
    const Four words = word(part + index / per_stripe * stripe + index % stripe);
    return words >> (index % per_stripe / stripe * bits) & 0x01010101U * ((1U << bits) - 1);
  }

  /// One number of such a series.
  [[nodiscard]] Four striped(size_t part, size_t bits, size_t stripe, size_t index) const {
    return striped_quad(part, bits, stripe, index / 4 * 4) >> (index % 4 * 8) & 0xFFU;
  }
};

/// Gives each of the lowest four `Bits`-bit numbers a byte.
template <uint32_t Bits>
Four spread_to_quad(Four numbers) {
  constexpr uint32_t kTwo = (1U << 2 * Bits) - 1;
  const Four halves = (numbers & kTwo) | (numbers << (16 - 2 * Bits) & kTwo << 16);
  return (halves | halves << (8 - Bits)) & 0x01010101U * ((1U << Bits) - 1);
}

}  // namespace numoe::kernels
