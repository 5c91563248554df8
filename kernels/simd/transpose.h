#pragma once

#include "kernels/unrolled.h"

namespace numoe::kernels::simd {

/// Lane i of the result is lane Source(i) of `a` and `b` end to end.
template <auto Source, typename Vector>
[[gnu::always_inline]] inline Vector shuffle(Vector a, Vector b) {
  return [&]<size_t... Lane>(std::index_sequence<Lane...>) {
    return __builtin_shufflevector(a, b, Source(Lane)...);
  }
  (std::make_index_sequence<sizeof(a) / sizeof(a[0])>{});
}

/// Swaps the blocks of Size lanes that lie off the diagonal, in each square of twice that size.
template <size_t Size, typename Vector, size_t Lanes>
[[gnu::always_inline]] inline void swap_blocks(Vector (&square)[Lanes]) {
  unrolled<Lanes>([&](size_t row) {
    if ((row & Size) != 0) return;
    const Vector a = square[row];
    const Vector b = square[row + Size];
    square[row] = shuffle<[](size_t i) { return (i & Size) != 0 ? Lanes + i - Size : i; }>(a, b);
    square[row + Size] = shuffle<[](size_t i) { return (i & Size) != 0 ? Lanes + i : i + Size; }>(a, b);
  });
  if constexpr (2 * Size < Lanes) swap_blocks<2 * Size>(square);
}

/// Of 32-bit lanes. Each shuffle is one instruction.
template <typename Vector, size_t Lanes>
[[gnu::always_inline]] inline void transpose(Vector (&square)[Lanes]) {
  unrolled<Lanes / 4>([&](size_t four) {
    Vector* rows = square + 4 * four;
    Vector low[2];
    Vector high[2];
    unrolled<2>([&](size_t i) {
      low[i] = shuffle<[](size_t j) { return j % 2 * Lanes + j / 4 * 4 + j % 4 / 2; }>(rows[2 * i],
                                                                                       rows[2 * i + 1]);
      high[i] = shuffle<[](size_t j) { return j % 2 * Lanes + j / 4 * 4 + j % 4 / 2 + 2; }>(rows[2 * i],
                                                                                            rows[2 * i + 1]);
    });
    rows[0] = low[0];
    rows[2] = low[1];
    rows[1] = high[0];
    rows[3] = high[1];
  });
  swap_blocks<2>(square);
  // Interleaving left the middle rows of each four in the wrong order.
  unrolled<Lanes / 4>([&](size_t four) { std::swap(square[4 * four + 1], square[4 * four + 2]); });
}

}  // namespace numoe::kernels::simd
