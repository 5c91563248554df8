#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "kernels/half.h"
#include "kernels/kernel_set.h"

namespace numoe::kernels {

/// Weights and activations both have one scale for this many values.
inline constexpr size_t kQ8BlockValues = 32;
/// A row's neighbouring codes that lie together, filling one 32-bit vector lane.
inline constexpr size_t kQ8QuadValues = 4;
inline constexpr size_t kQ8Quads = kQ8BlockValues / kQ8QuadValues;
/// Packed codes are unsigned, so that a mask or a shift widens them.
inline constexpr int kQ8CodeOffset = 128;

/// A row in a file, or in a cache, is a series of these.
struct Q8StoredBlock {
  F16 scale;
  std::array<int8_t, kQ8BlockValues> codes;

  [[nodiscard]] float value(size_t index) const { return to_float(scale) * static_cast<float>(codes[index]); }
};

/// A panel is a series of these. Weight = scale · (code - kQ8CodeOffset).
struct alignas(32) Q8PanelBlock {
  using Quad = std::array<uint8_t, kQ8QuadValues>;

  std::array<F16, kPanelRows> scales;
  std::array<std::array<Quad, kPanelRows>, kQ8Quads> codes;

  [[nodiscard]] int value(size_t row, size_t index) const {
    return codes[index / kQ8QuadValues][row][index % kQ8QuadValues] - kQ8CodeOffset;
  }
};

/// How a block of activations is rounded: code = nearest(value · inverse), and value ≈ code · scale.
struct Q8Rounding {
  float scale;
  float inverse;

  /// Takes the largest magnitude as bits, since NaN is then the largest of all and reaches the scale.
  static Q8Rounding for_largest(int32_t magnitude_bits) {
    const auto largest = std::bit_cast<float>(magnitude_bits);
    return {largest / 127, largest > 1e-30F ? 127 / largest : 0};
  }
};

}  // namespace numoe::kernels
