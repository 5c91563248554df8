#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace numoe::kernels::avx512 {

inline constexpr size_t kTileRows = 16;
inline constexpr size_t kTileRowBytes = 64;

/// The operand of ldtilecfg.
struct alignas(64) TileShapes {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved{};
  std::array<uint16_t, 16> row_bytes{};
  std::array<uint8_t, 16> rows{};
};

}  // namespace numoe::kernels::avx512
