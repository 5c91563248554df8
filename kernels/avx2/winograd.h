#pragma once

// Large values take two multiplications for a quad, and Haswell has only one multiplier. With many inputs,
// Winograd's inner product halves its work:
//
//   (w.even + a.odd) · (w.odd + a.even)  =  w·a  +  w.even · w.odd  +  a.even · a.odd
//
// The last two terms each depend on one side only, so they are computed once and subtracted. Sums may wrap
// around on the way, but the result fits, so it is exact. A sub-block's k times any value fits 16 bits, and
// is folded in.

#include "kernels/avx2/dots.h"
#include "kernels/simd/packed_block.h"

namespace numoe::kernels::avx2 {

template <InputForm Form>
struct Winograd {
  static constexpr size_t kParts = simd::kParts<Isa>;
  static constexpr size_t kGroups = Form.span / kGroupCodes;
  /// 18 KB, which stay in the first-level cache while all inputs pass.
  static constexpr size_t kWideDepth = 512;
  /// Eight sums, four vectors of weights, two of inputs and two temporaries fill the sixteen registers.
  static constexpr size_t kTileInputs = 4;
  static constexpr size_t kTurnDepth = kGroupCodes;
  /// Inputs come from the second-level cache, in runs too short for the hardware to fetch ahead.
  static constexpr size_t kPrefetchedInputs = 128;

  struct Block {
    EvenAndOdd quads[kGroups][kGroupQuads][kParts];
    Ints self_products[kParts];
    Isa::Floats scales[kParts];
  };
  using Wide = Block[kWideDepth / Form.span];

  template <size_t Inputs>
  static void add_group(Ints (&dots)[Inputs][kParts], const Block& block, size_t group,
                        const InputBlock<Form>* const* inputs) {
    unrolled<kGroupQuads>([&](size_t quad) {
      Ints weights[kParts][2];
      unrolled<kParts>([&](size_t part) {
        weights[part][0] = Isa::in_register(block.quads[group][quad][part].even);
        weights[part][1] = Isa::in_register(block.quads[group][quad][part].odd);
      });
      unrolled<Inputs>([&](size_t input) {
        const auto codes = EvenAndOdd::of_inputs(*inputs[input], group * kGroupCodes + quad * kQuadCodes);
        Isa::add_products(dots[input], weights, {codes.even, codes.odd});
      });
    });
  }

  template <size_t Inputs>
  static void add(const Wide& wide, Range depth, const std::byte* const* rows,
                  simd::Totals<Isa, Inputs>& totals, simd::Lookahead& lookahead) {
    const Block* block = wide;
    for (size_t index = depth.begin / Form.span; index < depth.end / Form.span; ++index, ++block) {
      asm volatile("" : "+m"(totals));  // Keeps them out of the registers, which are all needed.
      const InputBlock<Form>* inputs[Inputs];
      Ints dots[Inputs][kParts];
      unrolled<Inputs>([&](size_t input) {
        inputs[input] = reinterpret_cast<const InputBlock<Form>*>(rows[input]) + index;
        unrolled<kParts>([&](size_t part) {
          dots[input][part] = Isa::broadcast(inputs[input]->winograd_start) - block->self_products[part];
        });
      });
#pragma GCC unroll 1
      for (size_t group = 0; group < kGroups; ++group) {
        lookahead.take_turn();
        unrolled<Inputs>([&](size_t input) {
          __builtin_prefetch(&inputs[input]->shorts[group * kGroupCodes] + kPrefetchedInputs);
        });
        add_group<Inputs>(dots, *block, group, inputs);
      }
      unrolled<Inputs>([&](size_t input) {
        unrolled<kParts>([&](size_t part) {
          totals[input][part] =
              Isa::multiply_add(Isa::to_floats(dots[input][part]), block->scales[part] * inputs[input]->scale,
                                totals[input][part]);
        });
      });
    }
  }

  template <typename Type>
  struct Widener {
    using Packed = simd::PackedBlock<Isa, Type>;
    static_assert(!Type::kLayout.has_minimum && Form.span >= kGroupCodes);

    /// Returns the products of the even with the odd weights of a pair of sub-blocks, or of a short span.
    static Ints widen_pair(const Packed& packed, size_t pair, size_t part, Block& block) {
      constexpr size_t kQuads = std::min(Form.span, 2 * Form.sub_block) / kQuadCodes;
      const Isa::Shorts multipliers = Form.span == kLongSpan ? packed.multipliers(pair, part) : Isa::Shorts{};
      const Isa::Shorts offsets = Form.span == kLongSpan ? packed.offsets(pair, part) : Isa::Shorts{};
      Ints products{};
      with_each_index<kQuads>([&](auto quad) {
        const auto fold = [&](Ints values) {
          constexpr size_t kWhich = quad * kQuadCodes / Form.sub_block;
          if constexpr (Form.span != kLongSpan)
            return values;
          else
            return reinterpret_cast<Ints>(
                (reinterpret_cast<Isa::Shorts>(values) + repeat_half<kWhich>(offsets)) *
                repeat_half<kWhich>(multipliers));
        };
        const size_t group = pair * (kQuads / kGroupQuads) + quad / kGroupQuads;
        if constexpr (quad % kGroupQuads == 0) packed.open_group(group, part);
        const auto values = EvenAndOdd::of_bytes(packed.template values<quad % kGroupQuads>(group, part));
        const Ints even = block.quads[group][quad % kGroupQuads][part].even = fold(values.even);
        const Ints odd = block.quads[group][quad % kGroupQuads][part].odd = fold(values.odd);
        products = Isa::in_register(products + Isa::multiply_pairs(even, odd));
      });
      return products;
    }

    [[gnu::flatten]] static void widen(const std::byte* panel, Range depth, Wide& wide) {
      Block* block = wide;
      for (size_t index = depth.begin; index < depth.end; index += Form.span, ++block) {
        const Packed packed(panel, index);
#pragma GCC unroll 1
        for (size_t part = 0; part < kParts; ++part) {
          Ints products{};
#pragma GCC unroll 1
          for (size_t pair = 0; 2 * pair * Form.sub_block < Form.span; ++pair)
            products += widen_pair(packed, pair, part, *block);
          block->self_products[part] = products;
          block->scales[part] = packed.scales(0, part);
        }
      }
    }
  };
};

}  // namespace numoe::kernels::avx2
