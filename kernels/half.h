#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace numoe::kernels {

/// IEEE 754 binary16.
struct F16 {
  uint16_t bits;
};

/// The upper half of a float.
struct Bf16 {
  uint16_t bits;
};

constexpr float to_float(float value) { return value; }

constexpr float to_float(Bf16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

constexpr float to_float(F16 value) {
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t magnitude = value.bits & 0x7FFFU;
  if (magnitude < 0x0400) {
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  }
  const uint32_t exponent_shift = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
  return std::bit_cast<float>(sign | ((magnitude << 13) + (exponent_shift << 23)));
}

/// Rounds to the nearest value of the type, ties to even.
template <typename Element>
constexpr Element from_float(float value);

template <>
constexpr float from_float<float>(float value) {
  return value;
}

template <>
constexpr Bf16 from_float<Bf16>(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return {0x7FC0};
  return {static_cast<uint16_t>((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16)};
}

template <>
constexpr F16 from_float<F16>(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFFU;
  // Adding 0.5 rounds a tiny value to a multiple of 2^-24, and leaves the multiple in the low bits.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FFU;
  const uint32_t normal = (magnitude - ((127U - 15U) << 23) + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13;
  uint32_t result = magnitude < 0x38800000U ? subnormal : std::min(normal, 0x7C00U);
  result = magnitude > 0x7F800000U ? 0x7E00U : result;
  return {static_cast<uint16_t>(((bits >> 16) & 0x8000U) | result)};
}

}  // namespace numoe::kernels
