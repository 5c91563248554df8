#pragma once

// AMX's eight tile registers. The compilers' intrinsics take only literal numbers for them, and GCC 12's do
// not say which memory they read.

#include <cstddef>

#include "kernels/avx512/tile_shapes.h"

namespace numoe::kernels::avx512::tiles {

/// It also clears them.
inline void configure(const TileShapes& shapes) { asm volatile("ldtilecfg %0" : : "m"(shapes)); }

/// Until then, a context switch has to save them.
inline void release() { asm volatile("tilerelease"); }

template <size_t Tile>
void clear() {
  asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
}

template <size_t Tile>
void load(const void* rows, size_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(rows), "r"(stride), "i"(Tile) : "memory");
}

template <size_t Tile>
void store(void* rows, size_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(rows), "r"(stride), "i"(Tile) : "memory");
}

/// Sums[m][n] += the sum over k of Inputs[m][k] · Weights[k / 4][4n + k % 4]. The inputs are signed bytes.
template <size_t Sums, size_t Inputs, size_t Weights, bool AreWeightsSigned>
void multiply_add() {
  if constexpr (AreWeightsSigned)  // NOLINT(bugprone-branch-clone): it does not compare instructions.
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Inputs), "i"(Weights));
  else
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Inputs), "i"(Weights));
}

}  // namespace numoe::kernels::avx512::tiles
