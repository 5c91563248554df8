#pragma once

// Every quantised type is a case of
//
//   weight = scale · k · (value of a code + selector_step · t) + minimum · u
//
// where the floats `scale` and `minimum` hold for a *span* of weights, and the small integers k, t and u for
// a *sub-block*. So all types share one arrangement of a panel, and one source for their kernels:
//
//   panel   [a scale for each row] block block …
//   block   [scales] [minimums] [multipliers of each pair of sub-blocks] group group …
//   group   32 codes of each row, in `bits` words. A word has 4 bytes of each row, and so fills a vector.
//
// A *quad* is four neighbouring codes of a row. Unpacked, it has a byte for each. The types of codebook.h
// store indices in place of their codes.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/formats/codebook.h"
#include "kernels/matmul_kernel.h"
#include "kernels/unrolled.h"

namespace numoe::kernels {

inline constexpr size_t kQuadCodes = 4;
inline constexpr size_t kGroupQuads = 8;
inline constexpr size_t kGroupCodes = kGroupQuads * kQuadCodes;
inline constexpr size_t kWordBytes = kPanelRows * kQuadCodes;
/// The span of types that have multipliers.
inline constexpr size_t kLongSpan = 256;

enum class ScaleType {
  kF16,
  kPowerOfTwo,  ///< A signed byte: the exponent.
  kHighF16,     ///< Bits 7 to 14 of an f16, which is what an unsigned E4M3 float amounts to.
  kRowF32,
};

/// How a sub-block's k shares its bytes with the t or u. With kOddNibble, k is 2n + 1, and two pairs of
/// sub-blocks share their bytes: the first has the low halves for its n.
enum class Multipliers { kNone, kAlone, kAboveSelector, kOddOverSelector, kNibbles, kTwoBytes, kOddNibble };

struct QuantLayout {
  std::string_view name;  ///< As GGUF spells it.
  size_t bits;
  size_t span = kLongSpan;
  size_t sub_block = std::min(span, kGroupCodes);
  ScaleType scale = ScaleType::kF16;
  float scale_factor = 1;  ///< A power of two.
  Multipliers multipliers = Multipliers::kNone;
  bool has_minimum = false;
  int selector_step = 0;
  int zero_code = 0;                   ///< Without a table, a code's value is its distance from this one.
  std::span<const int8_t> table = {};  ///< The value of each code.
  Codebook codebook = {};

  [[nodiscard]] constexpr bool has_codebook() const { return codebook.index_words != 0; }
  /// Kernels work on values that are made unsigned by adding this.
  [[nodiscard]] constexpr int zero() const { return table.empty() ? zero_code : -std::ranges::min(table); }
  [[nodiscard]] constexpr int unsigned_value(size_t code) const {
    return table.empty() ? static_cast<int>(code) : table[code] + zero();
  }
  [[nodiscard]] constexpr int largest_unsigned_value() const {
    return table.empty() ? (1 << bits) - 1 : std::ranges::max(table) + zero();
  }

  [[nodiscard]] constexpr size_t block_codes() const { return std::max(span, kGroupCodes); }
  [[nodiscard]] constexpr size_t sub_blocks() const { return block_codes() / sub_block; }

  // Offsets and sizes, in bytes.
  [[nodiscard]] constexpr size_t first_block() const {
    return scale == ScaleType::kRowF32 ? kPanelRows * 4 : 0;
  }
  [[nodiscard]] constexpr size_t minimums_at() const {
    return scale == ScaleType::kRowF32 ? 0 : scale == ScaleType::kPowerOfTwo ? kPanelRows : kPanelRows * 2;
  }
  /// A pair has two bytes of each row, side by side, and with kTwoBytes as many again.
  [[nodiscard]] constexpr size_t pair_at(size_t pair) const {
    const size_t parts = multipliers == Multipliers::kNone       ? 0
                         : multipliers == Multipliers::kTwoBytes ? 2
                                                                 : 1;
    const size_t before = multipliers == Multipliers::kOddNibble ? pair / 2 : pair * parts;
    return minimums_at() + ((has_minimum ? 1 : 0) + before) * kPanelRows * 2;
  }
  [[nodiscard]] constexpr size_t words_at() const { return pair_at(sub_blocks() / 2); }
  [[nodiscard]] constexpr size_t group_at(size_t group) const {
    return words_at() + (has_codebook() ? codebook.first_word_of(group) : group * bits) * kWordBytes;
  }
  [[nodiscard]] constexpr size_t block_bytes() const { return group_at(block_codes() / kGroupCodes); }
  [[nodiscard]] constexpr size_t block_at(size_t index) const {
    return first_block() + index / block_codes() * block_bytes();
  }
};

/// The bits of the float 2^exponent, for an integer from -128 to 127 or a vector of them. The lowest two are
/// subnormal.
template <typename Signed>
constexpr Signed power_of_two_bits(Signed exponent) {
  const Signed normal = (exponent + 127) << 23;
  const Signed subnormal = (exponent + 129) << 21;
  return normal > subnormal ? normal : subnormal;
}

/// Some bits of each code of a quad, and their place in each byte of a word.
struct CodePiece {
  size_t word = 0;
  size_t first_in_word = 0;
  size_t first_in_code = 0;
  size_t bits = 0;

  [[nodiscard]] constexpr uint32_t mask_in_code() const {
    return 0x01010101U * (((1U << bits) - 1) << first_in_code);
  }
};

/// As many codes as fit lie whole in a byte, so that most unpack with a mask and a shift. The last quads are
/// strung through the bits that are left over.
constexpr std::array<CodePiece, 3> pieces_of_quad(size_t bits, size_t quad) {
  const size_t whole = 8 / bits;
  if (quad < whole * bits) return {{{quad / whole, quad % whole * bits, 0, bits}}};
  const size_t spare = 8 % bits;
  std::array<CodePiece, 3> pieces{};
  for (size_t done = 0, count = 0; done < bits; done += pieces[count++].bits) {
    const size_t at = (quad - whole * bits) * bits + done;
    pieces[count] = {at / spare, whole * bits + at % spare, done, std::min(bits - done, spare - at % spare)};
  }
  return pieces;
}

template <size_t From, size_t To, typename Word>
constexpr Word move_bits(Word word) {
  if constexpr (From >= To)
    return word >> (From - To);
  else
    return word << (To - From);
}

/// `word(i)` gives word i of a group: that of one row, or a vector of them.
template <size_t Bits, size_t Quad, typename Load>
constexpr auto unpack_quad(const Load& word) {
  decltype(word(0)) codes{};
  with_each_index<3>([&](auto index) {
    constexpr CodePiece kPiece = pieces_of_quad(Bits, Quad)[index];
    if constexpr (kPiece.bits != 0)
      codes |=
          move_bits<kPiece.first_in_word, kPiece.first_in_code>(word(kPiece.word)) & kPiece.mask_in_code();
  });
  return codes;
}

/// All quads of one row's group, from the first `Bits` words.
template <size_t Bits, size_t Words>
constexpr std::array<uint32_t, kGroupQuads> unpack_group(const std::array<uint32_t, Words>& words) {
  std::array<uint32_t, kGroupQuads> quads{};
  with_each_index<kGroupQuads>(
      [&](auto quad) { quads[quad] = unpack_quad<Bits, quad>([&](size_t word) { return words[word]; }); });
  return quads;
}

template <size_t Quad, typename Word, size_t Bits>
void pack_quad(Word codes, Word (&words)[Bits]) {
  with_each_index<3>([&](auto index) {
    constexpr CodePiece kPiece = pieces_of_quad(Bits, Quad)[index];
    if constexpr (kPiece.bits != 0)
      words[kPiece.word] |=
          move_bits<kPiece.first_in_code, kPiece.first_in_word>(codes & kPiece.mask_in_code());
  });
}

/// The k and the t or u in a sub-block's signed bytes. They may be integers or vectors of them.
template <Multipliers Form, typename Number>
constexpr std::array<Number, 2> split_multipliers(size_t pair, Number first, Number second) {
  if constexpr (Form == Multipliers::kOddNibble)
    return {(first >> static_cast<int>(pair % 2 * 4) & 15) << 1 | 1, Number{}};
  else if constexpr (Form == Multipliers::kAboveSelector)
    return {first >> 1, first & 1};
  else if constexpr (Form == Multipliers::kOddOverSelector)
    return {first | 1, first & 1};
  else if constexpr (Form == Multipliers::kNibbles)
    return {first & 15, (first >> 4) & 15};
  else
    return {first, Form == Multipliers::kTwoBytes ? second : Number{}};
}

/// The first of those bytes.
template <Multipliers Form, typename Number>
Number join_multipliers(Number k, Number extra) {
  if constexpr (Form == Multipliers::kAboveSelector)
    return 2 * k + extra;
  else if constexpr (Form == Multipliers::kOddOverSelector)
    return k - 1 + extra;
  else if constexpr (Form == Multipliers::kOddNibble)
    return k >> 1;
  else
    return Form == Multipliers::kNibbles ? k + 16 * extra : k;
}

}  // namespace numoe::kernels
