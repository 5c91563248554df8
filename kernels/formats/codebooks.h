#pragma once

// Types whose stored indices each stand for several weights; see codebook.h.

#include "kernels/formats/tables.h"

namespace numoe::kernels::types {

// The places of the weights' magnitudes in the type's table. In IQ3 an entry has only four weights, and in
// IQ1 the highest bit of an index is the sign of its offset.
extern const std::array<Octet, 4096> kIq1Entries;
extern const std::array<Octet, 256> kIq2XxsEntries;
extern const std::array<Octet, 512> kIq2XsEntries;
extern const std::array<Octet, 1024> kIq2SEntries;
extern const std::array<Octet, 256> kIq3XxsEntries;
extern const std::array<Octet, 512> kIq3SEntries;

// The highest bit of a code is its sign, or in IQ1 that of its offset.
inline constexpr std::array<int8_t, 16> kIq1Table{-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7};
inline constexpr std::array<int8_t, 16> kIq2Table{8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43};
inline constexpr std::array<int8_t, 16> kIq3XxsTable{4,  12,  20,  28,  36,  44,  52,  62,
                                                     -4, -12, -20, -28, -36, -44, -52, -62};
inline constexpr std::array<int8_t, 16> kIq3STable{1,  3,  5,  7,  9,  11,  13,  15,
                                                   -1, -3, -5, -7, -9, -11, -13, -15};

constexpr QuantLayout with_codebook(std::string_view name, Codebook codebook, std::span<const int8_t> table,
                                    size_t sub_block, float factor) {
  return {.name = name,
          .bits = 4,
          .sub_block = sub_block,
          .scale_factor = factor,
          .multipliers = Multipliers::kOddNibble,
          .table = table,
          .codebook = codebook};
}

/// Where only seven signs are stored, the eighth makes the number of negative weights even.
inline Four with_eighth_sign(Four seven) {
  Four parity = seven ^ seven >> 4;
  parity ^= parity >> 2;
  return seven | ((parity ^ parity >> 1) & 1U) << 7;
}

struct IQ1_S {
  static constexpr uint32_t kId = 19;
  static constexpr QuantLayout kLayout =
      with_codebook("IQ1_S", {kIq1Entries.data(), 1, 4}, kIq1Table, 32, 0.125F);
  static constexpr StoredLayout kStored{50};
  static Four index(const Stored& b, size_t i) {
    return b.bits(2, 8 * i, 8) | b.bits(34, i / 4 * 16 + i % 4 * 3, 3) << 8 |
           b.bits(34, i / 4 * 16 + 15, 1) << 11;
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return {2 * b.bits(34, 16 * s + 12, 3) + 1}; }
};

struct IQ1_M {
  static constexpr uint32_t kId = 29;
  static constexpr QuantLayout kLayout =
      with_codebook("IQ1_M", {kIq1Entries.data(), 1, 4}, kIq1Table, 16, 0.125F);
  static constexpr StoredLayout kStored{56};
  static Four index(const Stored& b, size_t i) { return b.bits(0, 8 * i, 8) | b.bits(32, 4 * i, 4) << 8; }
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
  static constexpr uint32_t kId = 16;
  static constexpr QuantLayout kLayout =
      with_codebook("IQ2_XXS", {kIq2XxsEntries.data(), 1, 0, true}, kIq2Table, 32, 0.125F);
  static constexpr StoredLayout kStored{66};
  static Four index(const Stored& b, size_t i) { return b.bits(2 + i / 4 * 8, i % 4 * 8, 8); }
  static Four signs(const Stored& b, size_t e) {
    return with_eighth_sign(b.bits(6 + e / 4 * 8, e % 4 * 7, 7));
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return {2 * b.bits(2, 64 * s + 60, 4) + 1}; }
};

struct IQ2_XS {
  static constexpr uint32_t kId = 17;
  static constexpr QuantLayout kLayout =
      with_codebook("IQ2_XS", {kIq2XsEntries.data(), 1, 1, true}, kIq2Table, 16, 0.125F);
  static constexpr StoredLayout kStored{74};
  static Four index(const Stored& b, size_t i) { return b.bits(2, 16 * i, 9); }
  static Four signs(const Stored& b, size_t e) { return with_eighth_sign(b.bits(2, 16 * e + 9, 7)); }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return {2 * b.bits(66, 4 * s, 4) + 1}; }
};

struct IQ2_S {
  static constexpr uint32_t kId = 22;
  static constexpr QuantLayout kLayout =
      with_codebook("IQ2_S", {kIq2SEntries.data(), 1, 2, true}, kIq2Table, 16, 0.125F);
  static constexpr StoredLayout kStored{82};
  static Four index(const Stored& b, size_t i) { return b.bits(2, 8 * i, 8) | b.bits(66, 2 * i, 2) << 8; }
  static Four signs(const Stored& b, size_t e) { return b.bits(34, 8 * e, 8); }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return {2 * b.bits(74, 4 * s, 4) + 1}; }
};

struct IQ3_XXS {
  static constexpr uint32_t kId = 18;
  static constexpr QuantLayout kLayout =
      with_codebook("IQ3_XXS", {kIq3XxsEntries.data(), 2, 0, true}, kIq3XxsTable, 32, 0.25F);
  static constexpr StoredLayout kStored{98};
  static Four index(const Stored& b, size_t i) { return b.bits(2, 8 * i, 8); }
  static Four signs(const Stored& b, size_t e) {
    return with_eighth_sign(b.bits(66, e / 4 * 32 + e % 4 * 7, 7));
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return {2 * b.bits(66, 32 * s + 28, 4) + 1}; }
};

struct IQ3_S {
  static constexpr uint32_t kId = 21;
  static constexpr QuantLayout kLayout =
      with_codebook("IQ3_S", {kIq3SEntries.data(), 2, 1, true}, kIq3STable, 32, 1);
  static constexpr StoredLayout kStored{110};
  static Four index(const Stored& b, size_t i) { return b.bits(2, 8 * i, 8) | b.bits(66, i, 1) << 8; }
  static Four signs(const Stored& b, size_t e) { return b.bits(74, 8 * e, 8); }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return {2 * b.bits(106, 4 * s, 4) + 1}; }
};

/// Each is two places in kTable3, the first in the low half.
inline constexpr std::array<uint8_t, 32> kIq2KlPairs{
    0x20, 0x50, 0x01, 0x31, 0x51, 0x71, 0x12, 0x22, 0x42, 0x52, 0x62, 0x03, 0x43, 0x53, 0x73, 0x24,
    0x34, 0x44, 0x54, 0x64, 0x15, 0x25, 0x35, 0x45, 0x55, 0x06, 0x26, 0x46, 0x66, 0x76, 0x27, 0x57};
inline constexpr auto kIq2KlEntries = [] {
  std::array<Octet, 1024> quads{};
  for (size_t i = 0; i < quads.size(); ++i) {
    const uint32_t both =
        kIq2KlPairs[(i & 15) | (i >> 4 & 16)] | uint32_t{kIq2KlPairs[(i >> 4 & 15) | (i >> 5 & 16)]} << 16;
    quads[i] = (both | both << 4) & 0x0F0F0F0FU;
  }
  return quads;
}();
inline constexpr auto kIq2KlTable = [] {
  std::array<int8_t, 16> table{};
  std::ranges::copy(kTable3, table.begin());
  return table;
}();

struct IQ2_KL {
  static constexpr uint32_t kId = 157;
  static constexpr QuantLayout kLayout =
      with_row_scale({.name = "IQ2_KL",
                      .bits = 4,
                      .multipliers = Multipliers::kAlone,
                      .table = kIq2KlTable,
                      .codebook = {kIq2KlEntries.data(), 2, 2, false, kIq2KlPairs}});
  static constexpr StoredLayout kStored{.block_bytes = 86, .row_prefix = 2};
  static Four index(const Stored& b, size_t i) {
    const Four low = b.striped_quad(6, 4, 16, i / 2 * 4) >> (i % 2 * 16);
    const Four high = b.striped_quad(70, 1, 16, i / 2 * 4) >> (i % 2 * 16);
    return ((low | low >> 4) & 0xFFU) | (high << 8 & 0x100U) | (high << 1 & 0x200U);
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    return {b.striped(2, 4, 4, s) + 16 * b.bits(0, 2 * s, 2) - 32};
  }
};

using Codebooks = std::tuple<IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ3_XXS, IQ3_S, IQ2_KL>;

}  // namespace numoe::kernels::types
