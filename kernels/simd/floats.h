#pragma once

// The methods of matmul.h for floating-point weights.

#include "kernels/formats/float_panel.h"
#include "kernels/simd/matmul.h"

namespace numoe::kernels::simd {

template <typename Isa, size_t Inputs, typename Load>
void add_column(const Load& weights_of_part, const std::byte* const* inputs, size_t index,
                Totals<Isa, Inputs>& totals) {
  typename Isa::Floats weights[kParts<Isa>];
  unrolled<kParts<Isa>>([&](size_t part) { weights[part] = Isa::in_register(weights_of_part(part)); });
  unrolled<Inputs>([&](size_t input) {
    const auto value = Isa::broadcast(reinterpret_cast<const float*>(inputs[input])[index]);
    unrolled<kParts<Isa>>([&](size_t part) {
      totals[input][part] = Isa::multiply_add(weights[part], value, totals[input][part]);
    });
  });
}

template <typename Isa>
struct WidenedFloats {
  static constexpr size_t kWideDepth = 256;
  /// The sums, a column of weights and one input fill the registers.
  static constexpr size_t kTileInputs = 12 / kParts<Isa>;
  static constexpr size_t kTurnDepth = 32;
  using Wide = typename Isa::Floats[kWideDepth][kParts<Isa>];

  template <size_t Inputs>
  static void add(const Wide& wide, Range depth, const std::byte* const* inputs, Totals<Isa, Inputs>& totals,
                  Lookahead& lookahead) {
    for (size_t first = depth.begin; first < depth.end; first += kTurnDepth) {
      lookahead.take_turn();
      const size_t end = std::min(first + kTurnDepth, depth.end);
#pragma GCC unroll 4
      for (size_t i = first; i < end; ++i)
        add_column<Isa, Inputs>([&](size_t part) { return wide[i - depth.begin][part]; }, inputs, i, totals);
    }
  }
};

template <typename Isa, typename Element>
struct FloatWeights {
  static constexpr size_t kStepDepth = 16;

  static size_t offset_of(size_t index) { return index * kPanelRows * sizeof(Element); }

  /// Calls use(index, weights_of_part) for each index of `depth`, which starts at an even one.
  template <bool Prefetches, typename Use>
  static void for_each_column(const std::byte* panel, Range depth, const Use& use) {
    const auto use_one = [&](size_t even, auto odd) {
      use(even + odd, [&](size_t part) {
        if constexpr (std::is_same_v<Element, Bf16>) {
          const auto pairs = Isa::load(panel + offset_of(even) + part * sizeof(typename Isa::Ints));
          return reinterpret_cast<typename Isa::Floats>(odd ? pairs & 0xFFFF0000U : pairs << 16);
        } else {
          return Isa::floats(reinterpret_cast<const Element*>(panel + offset_of(even + odd)) +
                             part * Isa::kLanes);
        }
      });
    };
    size_t even = depth.begin;
    for (; even + 2 <= depth.end; even += 2) {
      if constexpr (Prefetches) prefetch_after<2 * kPanelRows * sizeof(Element)>(panel + offset_of(even));
      with_each_index<2>([&](auto odd) { use_one(even, odd); });
    }
    if (even < depth.end) use_one(even, std::integral_constant<size_t, 0>{});
  }

  /// Vector by vector: memcpy moves narrower pieces, which stalls the loads that follow.
  template <size_t Inputs>
  static void copy(const Totals<Isa, Inputs>& from, Totals<Isa, Inputs>& to) {
    unrolled<Inputs>([&](size_t input) {
      unrolled<kParts<Isa>>([&](size_t part) { to[input][part] = Isa::in_register(from[input][part]); });
    });
  }

  template <size_t Inputs>
  static void add(const std::byte* panel, Range depth, const std::byte* const* inputs,
                  Totals<Isa, Inputs>& totals) {
    // A copy, which the compiler knows that no load of an input can alias.
    Totals<Isa, Inputs> sums;
    copy<Inputs>(totals, sums);
    for_each_column<true>(panel, depth, [&](size_t index, const auto& weights) {
      add_column<Isa, Inputs>(weights, inputs, index, sums);
    });
    copy<Inputs>(sums, totals);
  }

  [[gnu::flatten]] static void widen(const std::byte* panel, Range depth,
                                     typename WidenedFloats<Isa>::Wide& wide) {
    for_each_column<false>(panel, depth, [&](size_t index, const auto& weights) {
      unrolled<kParts<Isa>>([&](size_t part) { wide[index - depth.begin][part] = weights(part); });
    });
  }
};

template <typename Isa, typename Element>
inline constexpr MatmulKernel kFloatKernel{
    multiply<Isa, FloatWeights<Isa, Element>, WidenedFloats<Isa>, FloatWeights<Isa, Element>>, nullptr};

}  // namespace numoe::kernels::simd
