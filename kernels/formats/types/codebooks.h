#pragma once

// Types whose codes each stand for several weights. A vector unit cannot look those up quickly, so they are
// expanded to a code for each weight, which costs memory.

#include "kernels/formats/types/tables.h"

namespace numoe::kernels::types {

// An entry has a digit for each weight, the first in its lowest bits. A digit is the place of the weight's
// magnitude in the type's table.
extern const std::array<uint16_t, 2048> kIq1Entries;  // Eight digits of 2 bits, as are the next three.
extern const std::array<uint16_t, 256> kIq2XxsEntries;
extern const std::array<uint16_t, 512> kIq2XsEntries;
extern const std::array<uint16_t, 1024> kIq2SEntries;
extern const std::array<uint16_t, 256> kIq3XxsEntries;  // Four digits of 3 bits, as is the next.
extern const std::array<uint16_t, 512> kIq3SEntries;

// The highest bit of a code is its sign, or in IQ1_M that of its offset.
inline constexpr std::array<int8_t, 4> kIq1STable{-7, 1, 9, 0};
inline constexpr std::array<int8_t, 8> kIq1MTable{-7, 1, 9, 0, -9, -1, 7, 0};
inline constexpr std::array<int8_t, 8> kIq2Table{8, 25, 43, 0, -8, -25, -43, 0};
inline constexpr std::array<int8_t, 16> kIq3XxsTable{4,  12,  20,  28,  36,  44,  52,  62,
                                                     -4, -12, -20, -28, -36, -44, -52, -62};
inline constexpr std::array<int8_t, 16> kIq3STable{1,  3,  5,  7,  9,  11,  13,  15,
                                                   -1, -3, -5, -7, -9, -11, -13, -15};

constexpr QuantLayout expanded(std::string_view name, std::span<const int8_t> table, size_t sub_block,
                               float factor) {
  return {.name = name,
          .bits = std::bit_width(table.size() - 1),
          .sub_block = sub_block,
          .scale_factor = factor,
          .multipliers = Multipliers::kAlone,
          .table = table};
}

/// Weights i to i + 3, from the entry and the signs of the eight that they are among.
inline Four half_of_eight(std::span<const uint16_t> entries, Four code, Four signs, size_t i) {
  return spread_to_quad<2>(look_up(entries, code) >> (i % 8 * 2)) | spread_to_quad<1>(signs >> i % 8) << 2;
}

/// The same where an entry has only four weights.
inline Four whole_entry(std::span<const uint16_t> entries, Four code, Four signs, size_t i) {
  return spread_to_quad<3>(look_up(entries, code)) | spread_to_quad<1>(signs >> i % 8) << 3;
}

/// The eighth sign makes the number of negative weights even.
inline Four with_eighth_sign(Four seven) {
  Four parity = seven ^ seven << 4;
  parity ^= parity << 2;
  return seven | ((parity ^ parity << 1) & 0x80);
}

struct IQ1_S {
  static constexpr QuantLayout kLayout{.name = "IQ1_S",
                                       .bits = 2,
                                       .scale_factor = 0.125F,
                                       .multipliers = Multipliers::kAboveSelector,
                                       .selector_step = -2,
                                       .table = kIq1STable};
  static constexpr StoredLayout kStored{50};
  static Four quad(const Stored& b, size_t i) {
    return half_of_eight(
        kIq1Entries, b.bits(2, i / 8 * 8, 8) + 256 * b.bits(34, i / 32 * 16 + i / 8 % 4 * 3, 3), Four{}, i);
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    return {2 * b.bits(34, 16 * s + 12, 3) + 1, b.bits(34, 16 * s + 15, 1)};
  }
};

struct IQ1_M {
  static constexpr QuantLayout kLayout = expanded("IQ1_M", kIq1MTable, 16, 0.125F);
  static constexpr StoredLayout kStored{56};
  static Four quad(const Stored& b, size_t i) {
    const size_t eight = i / 8;
    return half_of_eight(kIq1Entries, b.bits(0, 8 * eight, 8) + 256 * b.bits(32, 4 * eight, 3),
                         -b.bits(32, 4 * eight + 3, 1), i);
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    return {2 * b.bits(48, s / 4 * 16 + s % 4 * 3, 3) + 1};
  }
  /// Its four nibbles lie at the top of four words.
  static Four scale(const Stored& b, size_t /*span*/) {
    Four bits{};
    unrolled<4>([&](size_t word) { bits |= b.bits(48, 16 * word + 12, 4) << (4 * word); });
    return bits;
  }
  static void set_scale(std::byte* block, float value) {
    const int bits = from_float<F16>(value / kLayout.scale_factor).bits;
    for (size_t word = 0; word < 4; ++word) {
      std::byte& top = block[49 + 2 * word];
      top = (top & std::byte{0x0F}) | static_cast<std::byte>(bits >> (4 * word) << 4);
    }
  }
};

struct IQ2_XXS {
  static constexpr QuantLayout kLayout = expanded("IQ2_XXS", kIq2Table, 32, 0.125F);
  static constexpr StoredLayout kStored{66};
  static Four quad(const Stored& b, size_t i) {
    const size_t part = 2 + i / 32 * 8;
    const size_t eight = i / 8 % 4;
    return half_of_eight(kIq2XxsEntries, b.bits(part, 8 * eight, 8),
                         with_eighth_sign(b.bits(part + 4, 7 * eight, 7)), i);
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return {2 * b.bits(2, 64 * s + 60, 4) + 1}; }
};

struct IQ2_XS {
  static constexpr QuantLayout kLayout = expanded("IQ2_XS", kIq2Table, 16, 0.125F);
  static constexpr StoredLayout kStored{74};
  static Four quad(const Stored& b, size_t i) {
    return half_of_eight(kIq2XsEntries, b.bits(2, i / 8 * 16, 9),
                         with_eighth_sign(b.bits(2, i / 8 * 16 + 9, 7)), i);
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return {2 * b.bits(66, 4 * s, 4) + 1}; }
};

struct IQ2_S {
  static constexpr QuantLayout kLayout = expanded("IQ2_S", kIq2Table, 16, 0.125F);
  static constexpr StoredLayout kStored{82};
  static Four quad(const Stored& b, size_t i) {
    return half_of_eight(kIq2SEntries, b.bits(2, i / 8 * 8, 8) + 256 * b.bits(66, i / 8 * 2, 2),
                         b.bits(34, i / 8 * 8, 8), i);
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return {2 * b.bits(74, 4 * s, 4) + 1}; }
};

struct IQ3_XXS {
  static constexpr QuantLayout kLayout = expanded("IQ3_XXS", kIq3XxsTable, 32, 0.25F);
  static constexpr StoredLayout kStored{98};
  static Four quad(const Stored& b, size_t i) {
    return whole_entry(kIq3XxsEntries, b.bits(2, i / 4 * 8, 8),
                       with_eighth_sign(b.bits(66, i / 32 * 32 + i / 8 % 4 * 7, 7)), i);
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return {2 * b.bits(66, 32 * s + 28, 4) + 1}; }
};

struct IQ3_S {
  static constexpr QuantLayout kLayout = expanded("IQ3_S", kIq3STable, 32, 1);
  static constexpr StoredLayout kStored{110};
  static Four quad(const Stored& b, size_t i) {
    return whole_entry(kIq3SEntries, b.bits(2, i / 4 * 8, 8) + 256 * b.bits(66, i / 4, 1),
                       b.bits(74, i / 8 * 8, 8), i);
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return {2 * b.bits(106, 4 * s, 4) + 1}; }
};

/// A code stands for two weights, each a place in kTable3: the first in the low byte.
inline constexpr std::array<uint16_t, 32> kIq2KlPairs{0x200, 0x500, 0x001, 0x301, 0x501, 0x701, 0x102, 0x202,
                                                      0x402, 0x502, 0x602, 0x003, 0x403, 0x503, 0x703, 0x204,
                                                      0x304, 0x404, 0x504, 0x604, 0x105, 0x205, 0x305, 0x405,
                                                      0x505, 0x006, 0x206, 0x406, 0x606, 0x706, 0x207, 0x507};

struct IQ2_KL {
  static constexpr QuantLayout kLayout = with_row_scale(expanded("IQ2_KL", kTable3, 32, 1));
  static constexpr StoredLayout kStored{.block_bytes = 86, .row_prefix = 2};
  static Four quad(const Stored& b, size_t i) {
    const Four four_codes = b.striped_quad(6, 4, 16, i / 8 * 4) | b.striped_quad(70, 1, 16, i / 8 * 4) << 4;
    const Four codes = four_codes >> (i % 8 * 4);
    return look_up(kIq2KlPairs, codes & 0xFFU) | look_up(kIq2KlPairs, codes >> 8 & 0xFFU) << 16;
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    return {b.striped(2, 4, 4, s) + 16 * b.bits(0, 2 * s, 2) - 32};
  }
};

}  // namespace numoe::kernels::types
