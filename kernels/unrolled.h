#pragma once

#include <cstddef>
#include <utility>

namespace numoe::kernels {

/// The loop that follows is unrolled for certain, so that arrays indexed by it stay in registers.
#define NUMOE_UNROLL _Pragma("GCC unroll 16")

/// The same as a call, which is shorter but compiles slower.
template <size_t Count, typename Body>
[[gnu::always_inline]] inline void unrolled(const Body& body) {
  NUMOE_UNROLL for (size_t index = 0; index != Count; ++index) body(index);
}

/// The same with each index as a constant. It is much slower to compile, as `body` is instantiated for each.
template <size_t Count, typename Body>
[[gnu::always_inline]] constexpr void with_each_index(const Body& body) {
  [&]<size_t... Index>(std::index_sequence<Index...>) __attribute__((always_inline)) {
    (body(std::integral_constant<size_t, Index>{}), ...);
  }
  (std::make_index_sequence<Count>{});
}

/// Calls `body` with `count`, which is from 1 to Most, as a constant.
template <size_t Most, typename Body>
[[gnu::always_inline]] inline void with_constant(size_t count, const Body& body) {
  with_each_index<Most>([&](auto index) {
    if (count == index + 1) body(std::integral_constant<size_t, index + 1>{});
  });
}

/// Cuts at least one item into the fewest tiles of up to Most, of nearly equal size.
template <size_t Most>
struct EvenTiles {
  size_t count;
  size_t smaller_size;
  size_t larger_count;

  explicit EvenTiles(size_t items)
      : count((items + Most - 1) / Most), smaller_size(items / count), larger_count(items % count) {}

  /// Calls use(first item, size as a constant).
  template <typename Use>
  [[gnu::always_inline]] void for_each(const Use& use) const {
    for (size_t tile = 0, first = 0; tile < count; ++tile) {
      const size_t size = smaller_size + (tile < larger_count ? 1 : 0);
      with_constant<Most>(size, [&](auto constant) { use(first, constant); });
      first += size;
    }
  }
};

}  // namespace numoe::kernels
