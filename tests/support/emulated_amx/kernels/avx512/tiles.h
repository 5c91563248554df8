#pragma once

// In place of kernels/avx512/tiles.h: AMX as Intel's manual describes it. What would fault there aborts here.

#include <cstdlib>
#include <cstring>

#include "kernels/avx512/tile_shapes.h"

namespace numoe::kernels::avx512::tiles {

struct Registers {
  TileShapes shapes{.palette = 0};
  alignas(int32_t) uint8_t tiles[8][kTileRows][kTileRowBytes] = {};
};
inline thread_local Registers registers;

inline void require(bool condition) {
  if (!condition) std::abort();
}

inline size_t rows_of(size_t tile) {
  require(registers.shapes.palette == 1 && registers.shapes.rows[tile] != 0);
  return registers.shapes.rows[tile];
}

inline void configure(const TileShapes& shapes) {
  require(shapes.palette == 1);
  for (size_t tile = 0; tile < shapes.rows.size(); ++tile) {
    const size_t rows = shapes.rows[tile];
    const size_t bytes = shapes.row_bytes[tile];
    require(rows <= (tile < 8 ? kTileRows : 0) && bytes <= kTileRowBytes && bytes % 4 == 0 &&
            (rows == 0) == (bytes == 0));
  }
  registers = {shapes};
}

inline void release() { registers = {}; }

template <size_t Tile>
void clear() {
  std::memset(registers.tiles[Tile], 0, rows_of(Tile) * kTileRowBytes);
}

template <size_t Tile>
void load(const void* rows, size_t stride) {
  for (size_t row = 0; row < rows_of(Tile); ++row)
    std::memcpy(registers.tiles[Tile][row], static_cast<const char*>(rows) + row * stride,
                registers.shapes.row_bytes[Tile]);
}

template <size_t Tile>
void store(void* rows, size_t stride) {
  for (size_t row = 0; row < rows_of(Tile); ++row)
    std::memcpy(static_cast<char*>(rows) + row * stride, registers.tiles[Tile][row],
                registers.shapes.row_bytes[Tile]);
}

template <size_t Sums, size_t Inputs, size_t Weights, bool AreWeightsSigned>
void multiply_add() {
  static_assert(Sums != Inputs && Sums != Weights && Inputs != Weights);
  const auto& bytes = registers.shapes.row_bytes;
  const size_t depth = bytes[Inputs];
  const size_t columns = bytes[Sums] / 4;
  require(rows_of(Sums) == rows_of(Inputs) && depth == 4 * rows_of(Weights) && bytes[Sums] == bytes[Weights]);
  auto& tiles = registers.tiles;
  for (size_t m = 0; m < rows_of(Sums); ++m) {
    for (size_t n = 0; n < columns; ++n) {
      int32_t sum = 0;
      std::memcpy(&sum, &tiles[Sums][m][4 * n], 4);
      for (size_t k = 0; k < depth; ++k) {
        const uint8_t weight = tiles[Weights][k / 4][4 * n + k % 4];
        sum += static_cast<int8_t>(tiles[Inputs][m][k]) *
               (AreWeightsSigned ? static_cast<int8_t>(weight) : weight);
      }
      std::memcpy(&tiles[Sums][m][4 * n], &sum, 4);
    }
  }
}

}  // namespace numoe::kernels::avx512::tiles
