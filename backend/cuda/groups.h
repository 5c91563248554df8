#pragma once

// Brings weights and inputs into Groups, and turns their integer dot products into the float terms that the
// portable kernel adds. Integer sums may go in any order, so only the terms must be added in turn.

#include <bit>

#include "backend/cuda/product_output.h"
#include "kernels/scalar_math.h"

namespace numoe::backend::cuda {

inline constexpr unsigned kGroupCodes = kernels::kGroupCodes;
inline constexpr unsigned kLongSpan = kernels::kLongSpan;
inline constexpr unsigned kLongSpanGroups = kLongSpan / kGroupCodes;
inline constexpr unsigned kQuads = kernels::kGroupQuads;
inline constexpr uint32_t kEachByte = 0x01010101U;
/// A thread rounds this many inputs.
inline constexpr unsigned kOctet = 8;

/// Calls `use` with the layout's span and whether it has a minimum, as template arguments.
template <typename Use>
void with_arithmetic(const Layout& layout, const Use& use) {
  if (layout.span == kLongSpan && layout.has_minimum) return use.template operator()<kLongSpan, true>();
  if (layout.span == kLongSpan) return use.template operator()<kLongSpan, false>();
  if (layout.has_minimum) return use.template operator()<kGroupCodes, true>();
  if (layout.span == kGroupCodes) return use.template operator()<kGroupCodes, false>();
  use.template operator()<kGroupCodes / 2, false>();
}

/// Lanes index the table at random, which only shared memory does quickly.
__device__ inline void copy_table(const Layout& layout, uint8_t* table) {
  for (unsigned code = threadIdx.x; layout.has_table && code < layout.table.size(); code += blockDim.x)
    table[code] = layout.table[code];
}

/// A group of weights as its panel has it. Fetching is apart from unpacking, so that other work can hide the
/// wait.
struct PackedGroup {
  std::array<uint32_t, 8> words;
  uint32_t scale;
  uint32_t second;
  std::array<uint32_t, 2> pair;  ///< The bytes of the multipliers of its pair of sub-blocks.
};

/// Group `index` of a row of a panel.
template <unsigned Span, bool HasMinimum>
__device__ PackedGroup fetch_weights(const Layout& layout, const std::byte* panel, size_t row,
                                     unsigned index) {
  constexpr unsigned kBlockGroups = Span == kLongSpan ? kLongSpanGroups : 1;
  const std::byte* block = panel + (layout.first_block + index / kBlockGroups * layout.block_bytes);
  const size_t within = index % kBlockGroups;
  PackedGroup packed{};
  if constexpr (Span < kGroupCodes) {
    packed.scale = load<uint8_t>(block + row);
    packed.second = load<uint8_t>(block + kPanelRows + row);
  } else if (Span == kGroupCodes && layout.scale == kernels::ScaleType::kPowerOfTwo) {
    packed.scale = load<uint8_t>(block + row);
  } else {
    const bool is_of_row = Span == kLongSpan && layout.scale == kernels::ScaleType::kRowF32;
    packed.scale = is_of_row ? load<uint32_t>(panel + 4 * row) : load<uint16_t>(block + 2 * row);
  }
  if constexpr (HasMinimum) packed.second = load<uint16_t>(block + layout.minimums_at + 2 * row);
  if constexpr (Span == kLongSpan) {
    const size_t place = layout.has_half_groups ? within : within / 2;
    const size_t high_halves = layout.multipliers == kernels::Multipliers::kOddNibble ? place % 2 : 0;
    const std::byte* pair = block + layout.pairs_at + (place - high_halves) * layout.pair_bytes;
    packed.pair[0] = uint32_t{load<uint16_t>(pair + 2 * row)} >> 4 * high_halves;
    if (layout.multipliers == kernels::Multipliers::kTwoBytes)
      packed.pair[1] = load<uint16_t>(pair + 2 * (kPanelRows + row));
  }
  const std::byte* words = block + layout.words_at + kernels::kQuadCodes * row;
  const auto word = [&](size_t place) { return load<uint32_t>(words + place * kernels::kWordBytes); };
  if (Span == kLongSpan && !HasMinimum && layout.codebook.index_words != 0) {
    const auto octets = layout.codebook.look_up(within, word);
    packed.words = {octets[0], octets[1], octets[2], octets[3]};
    return packed;
  }
#pragma unroll
  for (size_t i = 0; i < packed.words.size(); ++i) {
    if (i < layout.bits) packed.words[i] = word(within * layout.bits + i);
  }
  return packed;
}

__device__ inline std::array<uint32_t, kQuads> unpack_codes(unsigned bits, const PackedGroup& packed) {
  if (bits == 4) return kernels::unpack_group<4>(packed.words);
  if (bits == 8) return kernels::unpack_group<8>(packed.words);
  if (bits == 5) return kernels::unpack_group<5>(packed.words);
  if (bits == 6) return kernels::unpack_group<6>(packed.words);
  return bits == 3 ? kernels::unpack_group<3>(packed.words) : kernels::unpack_group<2>(packed.words);
}

__device__ inline float unpack_scale(const Layout& layout, uint32_t bits) {
  using kernels::ScaleType;
  if (layout.scale == ScaleType::kRowF32) return std::bit_cast<float>(bits);
  if (layout.scale == ScaleType::kPowerOfTwo)
    return std::bit_cast<float>(kernels::power_of_two_bits<int32_t>(static_cast<int8_t>(bits)));
  return half_to_float(static_cast<uint16_t>(layout.scale == ScaleType::kHighF16 ? bits << 7 : bits)) *
         layout.scale_factor;
}

__device__ inline std::array<int, 2> unpack_multipliers(kernels::Multipliers form, const PackedGroup& packed,
                                                        unsigned byte) {
  using enum kernels::Multipliers;
  using kernels::split_multipliers;
  const auto first = int{static_cast<int8_t>(packed.pair[0] >> 8 * byte)};
  if (form == kAboveSelector) return split_multipliers<kAboveSelector>(0, first, 0);
  if (form == kOddOverSelector) return split_multipliers<kOddOverSelector>(0, first, 0);
  if (form == kNibbles) return split_multipliers<kNibbles>(0, first, 0);
  if (form == kOddNibble) return split_multipliers<kOddNibble>(0, first, 0);
  return {first, static_cast<int8_t>(packed.pair[1] >> 8 * byte)};
}

/// Turns codes into signed values. With 128 added, no byte carries into the next.
__device__ inline void decode_quads(const Layout& layout, const uint8_t* table, Group& group) {
  if (!layout.has_table) {
#pragma unroll
    for (uint32_t& quad : group.quads) quad = (quad + (128 - layout.zero) * kEachByte) ^ 128 * kEachByte;
    return;
  }
#pragma unroll
  for (unsigned index = 0; index < kQuads; ++index) {
    uint32_t values = 0;
#pragma unroll
    for (unsigned shift = 0; shift < 32; shift += 8)
      values |= uint32_t{table[group.quads[index] >> shift & 0xFFU]} << shift;
    const int step = layout.selector_step * group.factors.extras[index / (kQuads / 2)];
    group.quads[index] = (values + static_cast<uint32_t>(step) * kEachByte) ^ 128 * kEachByte;
  }
}

template <unsigned Span, bool HasMinimum>
__device__ Group unpack_weights(const Layout& layout, const uint8_t* table, const PackedGroup& packed,
                                unsigned index) {
  Group group{unpack_codes(layout.bits, packed), {}};
  group.factors.scale = unpack_scale(layout, packed.scale);
  if constexpr (Span < kGroupCodes) group.factors.second = unpack_scale(layout, packed.second);
  if constexpr (HasMinimum) group.factors.second = half_to_float(static_cast<uint16_t>(packed.second));
#pragma unroll
  for (unsigned half = 0; Span == kLongSpan && half < 2; ++half) {
    const auto both =
        unpack_multipliers(layout.multipliers, packed, layout.has_half_groups ? half : index % 2);
    group.factors.multipliers[half] = static_cast<int16_t>(both[0]);
    group.factors.extras[half] = static_cast<int16_t>(both[1]);
  }
  decode_quads(layout, table, group);
  return group;
}

/// Rounds octet `index` of `depth` inputs as kernels::encode_inputs does. The whole warp calls it, with
/// neighbouring octets, which may lie beyond the depth.
template <unsigned Span>
__device__ void round_inputs(const float* inputs, unsigned depth, unsigned index, Group* groups) {
  const bool exists = index * kOctet < depth;
  std::array<float, kOctet> values;
  int32_t largest_bits = 0;
#pragma unroll
  for (unsigned i = 0; i < kOctet; ++i) {
    values[i] = exists ? inputs[index * kOctet + i] : 0;
    largest_bits = std::max(largest_bits, std::bit_cast<int32_t>(values[i]) & INT32_MAX);
  }
#pragma unroll
  for (int lanes = 1; lanes < int{Span / kOctet}; lanes *= 2)
    largest_bits = std::max(largest_bits, from_partner(largest_bits, lanes));
  const auto largest = std::bit_cast<float>(largest_bits);
  const float inverse = largest > kernels::kNegligible ? 127 / largest : 0;

  std::array<uint32_t, 2> quads{};
#pragma unroll
  for (unsigned i = 0; i < kOctet; ++i)
    quads[i / 4] |= (std::bit_cast<uint32_t>(values[i] * inverse + kernels::kRounder) & 0xFFU) << (i % 4 * 8);
  int sum = __dp4a(static_cast<int>(quads[0]), int{kEachByte},
                   __dp4a(static_cast<int>(quads[1]), int{kEachByte}, 0));
  sum += from_partner(sum, 1);
  if (!exists) return;

  Group& group = groups[index / 4];
  const size_t part = index % 4;
  group.quads[2 * part] = quads[0];
  group.quads[2 * part + 1] = quads[1];
  if (part % 2 != 0) return;
  (part == 0 ? group.factors.scale : group.factors.second) = largest / 127;
  group.factors.multipliers[part / 2] = static_cast<int16_t>(sum);
}

/// The integer sums of one output over one group, or over the groups of a long span.
template <unsigned Span, bool HasMinimum>
struct SpanSums {
  static constexpr unsigned kTerms = HasMinimum || Span < kGroupCodes ? 2 : 1;

  int first = 0;
  int second = 0;

  /// `low` and `high` are the dot products of the group's halves.
  __device__ void add(const Factors& weights, const Factors& inputs, int low, int high) {
    if constexpr (Span == kLongSpan) {
      first += weights.multipliers[0] * low + weights.multipliers[1] * high;
      if constexpr (HasMinimum)
        second += weights.extras[0] * inputs.multipliers[0] + weights.extras[1] * inputs.multipliers[1];
    } else {
      first = Span == kGroupCodes ? low + high : low;
      second = Span == kGroupCodes ? inputs.multipliers[0] + inputs.multipliers[1] : high;
    }
  }

  /// Two numbers whose product joins the total, in one fused multiply-add.
  [[nodiscard]] __device__ float2 term(unsigned index, const Factors& weights, const Factors& inputs) const {
    if (index == 0) return {static_cast<float>(first), weights.scale * inputs.scale};
    if (Span == kGroupCodes) return {weights.second, inputs.scale * static_cast<float>(second)};
    return {static_cast<float>(second), weights.second * (Span == kLongSpan ? inputs.scale : inputs.second)};
  }
};

}  // namespace numoe::backend::cuda
