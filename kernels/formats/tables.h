#pragma once

// Types whose codes index a table of values.

#include <cmath>

#include "kernels/formats/stored.h"

namespace numoe::kernels::types {

inline constexpr std::array<int8_t, 4> kTable2{-31, -13, 1, 17};
inline constexpr std::array<int8_t, 8> kTable3{-63, -40, -23, -10, 1, 13, 28, 47};
inline constexpr std::array<int8_t, 16> kTable4{-127, -104, -83, -65, -49, -35, -22, -10,
                                                1,    13,   25,  38,  53,  69,  89,  113};
inline constexpr std::array<int8_t, 32> kTable5{-126, -114, -103, -92, -83, -74, -65, -57, -50, -43, -36,
                                                -30,  -24,  -18,  -12, -6,  -1,  5,   11,  17,  23,  29,
                                                36,   43,   51,   59,  68,  77,  87,  97,  109, 121};
inline constexpr std::array<int8_t, 64> kTable6{
    -127, -121, -115, -109, -104, -98, -93, -88, -84, -79, -74, -70, -66, -62, -58, -54,
    -51,  -47,  -44,  -40,  -37,  -34, -31, -28, -25, -22, -19, -16, -13, -11, -8,  -5,
    -2,   0,    3,    6,    9,    12,  14,  17,  20,  23,  27,  30,  33,  36,  40,  44,
    47,   51,   55,   59,   63,   68,  72,  77,  82,  87,  92,  98,  103, 109, 115, 121};
/// The four-bit float E2M1, doubled.
inline constexpr std::array<int8_t, 16> kTableFp4{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

struct IQ4_NL {
  static constexpr uint32_t kId = 20;
  static constexpr QuantLayout kLayout{.name = "IQ4_NL", .bits = 4, .span = 32, .table = kTable4};
  static constexpr StoredLayout kStored{18, 32};
  static Four quad(const Stored& b, size_t i) { return b.striped_quad(2, 4, 16, i); }
};

struct IQ4_XS {
  static constexpr uint32_t kId = 23;
  static constexpr QuantLayout kLayout{
      .name = "IQ4_XS", .bits = 4, .multipliers = Multipliers::kAlone, .table = kTable4};
  static constexpr StoredLayout kStored{136};
  static Four quad(const Stored& b, size_t i) { return b.striped_quad(8, 4, 16, i); }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    return {b.bits(4, 4 * s, 4) + 16 * b.bits(2, 2 * s, 2) - 32};
  }
};

struct MXFP4 {
  static constexpr uint32_t kId = 39;
  static constexpr QuantLayout kLayout{
      .name = "MXFP4", .bits = 4, .span = 32, .scale = ScaleType::kPowerOfTwo, .table = kTableFp4};
  static constexpr StoredLayout kStored{17, 32};
  static Four quad(const Stored& b, size_t i) { return b.striped_quad(1, 4, 16, i); }
  static Four scale(const Stored& b, size_t /*span*/) { return b.bits(0, 0, 8) - 128; }
  static void set_scale(std::byte* block, float value) {
    block[0] = static_cast<std::byte>(128 + std::lround(std::log2(std::abs(value))));
  }
};

struct NVFP4 {
  static constexpr uint32_t kId = 40;
  static constexpr QuantLayout kLayout{.name = "NVFP4",
                                       .bits = 4,
                                       .span = 16,
                                       .scale = ScaleType::kHighF16,
                                       .scale_factor = 128,
                                       .table = kTableFp4};
  static constexpr StoredLayout kStored{36, 64};
  static Four quad(const Stored& b, size_t i) { return b.striped_quad(4, 4, 8, i); }
  /// The sign is ignored, and E4M3's NaN counts as 0 unless it has one.
  static Four scale(const Stored& b, size_t span) {
    return b.bits(0, 8 * span, 8) == 127 ? Four{} : b.bits(0, 8 * span, 7);
  }
  static void set_scale(std::byte* block, float value) {
    const int byte = from_float<F16>(std::abs(value) / kLayout.scale_factor).bits >> 7;
    std::fill_n(block, 4, static_cast<std::byte>(std::clamp(byte, 1, 126)));
  }
};

// ik_llama.cpp's types with a scale for each block.

constexpr QuantLayout with_selectors(std::string_view name, std::span<const int8_t> table, int step,
                                     Multipliers multipliers = Multipliers::kAboveSelector) {
  return {.name = name,
          .bits = static_cast<size_t>(std::bit_width(table.size() - 1)),
          .sub_block = 16,
          .multipliers = multipliers,
          .selector_step = step,
          .table = table};
}

struct IQ2_K {
  static constexpr uint32_t kId = 137;
  static constexpr QuantLayout kLayout = with_selectors("IQ2_K", kTable2, 5);
  static constexpr StoredLayout kStored{76};
  static Four quad(const Stored& b, size_t i) { return b.striped_quad(12, 2, 32, i); }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    return {b.bits(4, 4 * s, 4) - 8, b.bits(2, s, 1)};
  }
};

struct IQ3_K {
  static constexpr uint32_t kId = 138;
  static constexpr QuantLayout kLayout = with_selectors("IQ3_K", kTable3, 4);
  static constexpr StoredLayout kStored{110};
  static Four quad(const Stored& b, size_t i) {
    return b.striped_quad(14, 2, 32, i) | b.striped_quad(78, 1, 32, i) << 2;
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    return {(2 * b.bits(6, 4 * s, 4) + 1) * (1 - 2 * b.bits(4, s, 1)), b.bits(2, s, 1)};
  }
};

struct IQ4_K {
  static constexpr uint32_t kId = 139;
  static constexpr QuantLayout kLayout = with_selectors("IQ4_K", kTable4, 4);
  static constexpr StoredLayout kStored{144};
  static Four quad(const Stored& b, size_t i) { return b.striped_quad(16, 4, 16, i); }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    return {b.bits(8, 4 * s, 4) + 16 * b.bits(4, 2 * s, 2) - 32, b.bits(2, s, 1)};
  }
};

struct IQ5_K {
  static constexpr uint32_t kId = 140;
  static constexpr QuantLayout kLayout = with_selectors("IQ5_K", kTable5, 2);
  static constexpr StoredLayout kStored{176};
  static Four quad(const Stored& b, size_t i) {
    return b.striped_quad(16, 4, 32, i) | b.striped_quad(144, 1, 32, i) << 4;
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return IQ4_K::sub_block(b, s); }
};

/// By the table that its quantiser uses, not the cubic by which ik_llama.cpp's dequantiser approximates it.
struct IQ6_K {
  static constexpr uint32_t kId = 141;
  static constexpr QuantLayout kLayout = with_selectors("IQ6_K", kTable6, 1, Multipliers::kTwoBytes);
  static constexpr StoredLayout kStored{212};
  static Four quad(const Stored& b, size_t i) {
    return b.striped_quad(20, 4, 32, i) | b.striped_quad(148, 2, 32, i) << 4;
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    return {b.bits(4, 8 * s, 8), b.bits(2, s, 1)};
  }
};

// Its types with a scale for each row.

constexpr QuantLayout with_row_scale(QuantLayout layout) {
  layout.sub_block = kGroupCodes;
  layout.scale = ScaleType::kRowF32;
  return layout;
}

struct IQ2_KS {
  static constexpr uint32_t kId = 145;
  static constexpr QuantLayout kLayout = with_row_scale(with_selectors("IQ2_KS", kTable2, 5));
  static constexpr StoredLayout kStored{.block_bytes = 70, .row_prefix = 2};
  static Four quad(const Stored& b, size_t i) { return b.striped_quad(6, 2, 32, i); }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    return {b.bits(2, 4 * s, 4) + 16 * b.bits(1, s, 1) - 16, b.bits(0, s, 1)};
  }
};

struct IQ3_KS {
  static constexpr uint32_t kId = 156;
  static constexpr QuantLayout kLayout = with_row_scale(with_selectors("IQ3_KS", kTable3, 4));
  static constexpr StoredLayout kStored{.block_bytes = 102, .row_prefix = 2};
  static Four quad(const Stored& b, size_t i) {
    return b.striped_quad(6, 2, 32, i) | b.striped_quad(70, 1, 32, i) << 2;
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    return {b.striped(2, 4, 4, s) + 16 * b.bits(0, s, 1) - 16, b.bits(1, s, 1)};
  }
};

struct IQ4_KS {
  static constexpr uint32_t kId = 144;
  static constexpr QuantLayout kLayout =
      with_row_scale(with_selectors("IQ4_KS", kTable4, 4, Multipliers::kOddOverSelector));
  static constexpr StoredLayout kStored{.block_bytes = 136, .row_prefix = 4};
  static Four quad(const Stored& b, size_t i) { return b.striped_quad(8, 4, 16, i); }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return of_byte(b.bits(0, 8 * s, 8)); }
  static StoredSubBlock of_byte(Four byte) { return {(byte & 0xFE) - 127, byte & 1}; }
};

/// IQ4_KS with each sub-block's byte hidden in the lowest bits of its eight 16-bit words of codes.
struct IQ4_KSS {
  static constexpr uint32_t kId = 146;
  static constexpr QuantLayout kLayout =
      with_row_scale(with_selectors("IQ4_KSS", kTable4, 4, Multipliers::kOddOverSelector));
  static constexpr StoredLayout kStored{.block_bytes = 128, .row_prefix = 4};
  static Four quad(const Stored& b, size_t i) {
    const Four words = b.word(i / 32 * 16 + i % 16) & 0xFFFEFFFEU;
    return (words ^ words >> 1) >> (i / 16 % 2 * 4) & 0x0F0F0F0FU;
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) {
    Four bits{};
    unrolled<4>([&](size_t pair) { bits |= (b.word(16 * s + 4 * pair) & 0x00010001U) << (2 * pair); });
    return IQ4_KS::of_byte(bits | bits >> 15);
  }
};

struct IQ5_KS {
  static constexpr uint32_t kId = 152;
  static constexpr QuantLayout kLayout =
      with_row_scale(with_selectors("IQ5_KS", kTable5, 2, Multipliers::kOddOverSelector));
  static constexpr StoredLayout kStored{.block_bytes = 168, .row_prefix = 4};
  static Four quad(const Stored& b, size_t i) {
    return b.striped_quad(8, 4, 32, i) | b.striped_quad(136, 1, 32, i) << 4;
  }
  static StoredSubBlock sub_block(const Stored& b, size_t s) { return IQ4_KS::sub_block(b, s); }
};

using Tabled = std::tuple<IQ4_NL, IQ4_XS, MXFP4, NVFP4, IQ2_K, IQ3_K, IQ4_K, IQ5_K, IQ6_K, IQ2_KS, IQ3_KS,
                          IQ4_KS, IQ4_KSS, IQ5_KS>;

}  // namespace numoe::kernels::types
