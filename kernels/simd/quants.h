#pragma once

// The methods of matmul.h for quantised weights. A *Dot* (see avx2/dots.h) multiplies the unsigned values of
// a quad with the inputs, in whatever way the instruction set is best at. All integer sums are exact, so
// every way gives the same bits.

#include "kernels/simd/packed_block.h"
#include "kernels/unaligned.h"

namespace numoe::kernels::simd {

template <typename Dot, size_t Quad, size_t Parts, typename Weights>
[[gnu::always_inline]] inline void prepare_quad(typename Dot::Weights (&values)[Parts],
                                                const Weights& weights, size_t group) {
  NUMOE_UNROLL for (size_t part = 0; part != Parts; ++part) values[part] =
      Dot::prepare(weights.template values<Quad>(group, part));
}

/// The product of one block of a panel with some inputs. Weights come from a PackedBlock or an UnpackedBlock.
template <typename Isa, typename Dot, Arithmetic Kind, InputForm Form, size_t Inputs>
class BlockProduct {
 public:
  BlockProduct(const std::byte* const* inputs, size_t index) {
    unrolled<Inputs>([&](size_t input) {
      inputs_[input] = reinterpret_cast<const Input*>(inputs[input]) + index / Kind.span;
    });
  }

  template <typename Weights>
  [[gnu::always_inline]] void add_to(Totals<Isa, Inputs>& totals, const Weights& weights) const {
    weights.start_block();
    if constexpr (Kind.is_long()) {
      add_long_span(totals, weights);
    } else {
      weights.start_group(0);
      with_each_index<kGroupCodes / Kind.span>([&](auto span) { add_short_span<span>(totals, weights); });
    }
  }

 private:
  using Ints = typename Isa::Ints;
  using Input = InputBlock<Form>;
  using Sums = Ints[Inputs][kParts<Isa>];

  static constexpr size_t kSubBlockQuads = Kind.sub_block / kQuadCodes;
  static constexpr size_t kPairs = kLongSpan / Kind.sub_block / 2;
  static constexpr size_t kRunQuads = Dot::quads_in_a_run(Kind);
  static constexpr bool kRunsAreShort = kRunQuads <= 2;
  /// A short run is done input by input, so that its sums need no registers beside those that they are added
  /// to.
  static constexpr size_t kStepQuads = kRunsAreShort ? kRunQuads : 1;

  /// As many quads as a Dot can sum, and the values of the quads that are added next.
  struct Run {
    Sums sums;
    typename Dot::Weights values[kStepQuads][kParts<Isa>];
  };

  template <typename Body>
  static void for_each_sum(const Body& body) {
    NUMOE_UNROLL for (size_t input = 0; input != Inputs; ++input) {
      NUMOE_UNROLL for (size_t part = 0; part != kParts<Isa>; ++part) body(input, part);
    }
  }

  /// Adds the run's values to its sums. They are the quads from `first` on, counted from weight `index` of
  /// the inputs' span. Calls use(input, part, sum) with each sum that this completes.
  template <typename Use>
  [[gnu::always_inline]] void add_step(Run& run, size_t span, size_t index, size_t first,
                                       const Use& use) const {
    NUMOE_UNROLL for (size_t input = 0; input != Inputs; ++input) {
      NUMOE_UNROLL for (size_t quad = 0; quad != kStepQuads; ++quad) {
        const size_t done = (first + quad) % kRunQuads;
        const auto codes = Dot::load(inputs_[input][span], index + (first + quad) * kQuadCodes);
        NUMOE_UNROLL for (size_t part = 0; part != kParts<Isa>; ++part) {
          Ints& sum = run.sums[input][part];
          sum = done == 0 ? Dot::start(run.values[quad][part], codes)
                          : Dot::add(sum, run.values[quad][part], codes);
          if (done + 1 == kRunQuads) use(input, part, sum);
        }
      }
    }
  }

  [[gnu::always_inline]] void add_short_step(Sums& dots, Run& run, size_t span, size_t first) const {
    add_step(run, span, 0, first, [&](size_t input, size_t part, Ints sum) {
      const Ints start = Kind.zero != 0 ? Isa::broadcast(inputs_[input][span].start) : Ints{};
      dots[input][part] =
          Isa::in_register((first < kRunQuads ? start : dots[input][part]) + Dot::finish(sum));
    });
  }

  template <size_t Which, typename Weights>
  [[gnu::always_inline]] void add_long_step(Sums& dots, Run& run, const Weights& weights, size_t pair,
                                            size_t first) const {
    add_step(run, 0, 2 * pair * Kind.sub_block, first, [&](size_t input, size_t part, Ints sum) {
      const Ints multiplier = weights.template multiplier<Dot, Which>(pair, part);
      dots[input][part] = Isa::in_register(dots[input][part] + Dot::finish(sum, multiplier));
    });
  }

  template <size_t Span, typename Weights>
  [[gnu::always_inline]] void add_short_span(Totals<Isa, Inputs>& totals, const Weights& weights) const {
    Sums dots;
    Run run;
    with_each_index<kSubBlockQuads>([&](auto quad) {
      prepare_quad<Dot, Span * kSubBlockQuads + quad>(run.values[quad % kStepQuads], weights, 0);
      if constexpr ((quad + 1) % kStepQuads == 0) add_short_step(dots, run, Span, quad + 1 - kStepQuads);
    });
    for_each_sum([&](size_t input, size_t part) {
      const Input& block = inputs_[input][Span];
      auto& total = totals[input][part];
      total = Isa::multiply_add(Isa::to_floats(dots[input][part]), weights.scales(Span, part) * block.scale,
                                total);
      if constexpr (Kind.has_minimum)
        total = Isa::multiply_add(weights.minimum_scales(part), Isa::broadcast(block.scaled_sum()), total);
    });
  }

  /// sums = the sum of a factor times the sum of the inputs, over all sub-blocks.
  template <typename FactorsOf>
  void weigh_input_sums(Sums& sums, const FactorsOf& factors_of) const {
    for_each_sum([&](size_t input, size_t part) { sums[input][part] = Ints{}; });
#pragma GCC unroll 1
    for (size_t pair = 0; pair < kPairs; ++pair) {
      for_each_sum([&](size_t input, size_t part) {
        const auto both = load_unaligned<int32_t>(&inputs_[input]->sums[2 * pair]);
        sums[input][part] +=
            Isa::multiply_pairs(reinterpret_cast<Ints>(factors_of(pair, part)), Isa::broadcast(both));
      });
    }
  }

  template <typename Weights>
  [[gnu::always_inline]] void add_long_span(Totals<Isa, Inputs>& totals, const Weights& weights) const {
    Sums dots;
    if constexpr (Kind.has_corrections)
      weigh_input_sums(dots, [&](size_t pair, size_t part) { return weights.corrections(pair, part); });
    else
      for_each_sum([&](size_t input, size_t part) { dots[input][part] = Isa::in_register(Ints{}); });
#pragma GCC unroll 1
    for (size_t pair = 0; pair < kPairs; ++pair) {
      Run run;
      with_each_index<2 * kSubBlockQuads>([&](auto quad) {
        // With many inputs, long runs need all the registers.
        if constexpr (quad % kRunQuads == 0 && !kRunsAreShort && sizeof(Sums) > Isa::kRegisterBytes / 3)
          asm volatile("" : "+m"(dots));
        const size_t group = pair * (2 * kSubBlockQuads / kGroupQuads) + quad / kGroupQuads;
        if constexpr (quad % kGroupQuads == 0) weights.start_group(group);
        prepare_quad<Dot, quad % kGroupQuads>(run.values[quad % kStepQuads], weights, group);
        if constexpr ((quad + 1) % kStepQuads == 0)
          add_long_step<quad / kSubBlockQuads>(dots, run, weights, pair, quad + 1 - kStepQuads);
      });
    }
    add_scaled(totals, dots, [&](size_t part) { return weights.scales(0, part); });
    if constexpr (Kind.has_minimum) {
      Sums minimums;
      weigh_input_sums(minimums, [&](size_t pair, size_t part) { return weights.minimums(pair, part); });
      add_scaled(totals, minimums, [&](size_t part) { return weights.minimum_scales(part); });
    }
  }

  template <typename ScalesOf>
  void add_scaled(Totals<Isa, Inputs>& totals, const Sums& sums, const ScalesOf& scales_of) const {
    for_each_sum([&](size_t input, size_t part) {
      totals[input][part] = Isa::multiply_add(Isa::to_floats(sums[input][part]),
                                              scales_of(part) * inputs_[input]->scale, totals[input][part]);
    });
  }

  const Input* inputs_[Inputs];
};

template <typename Isa, typename Dot, InputForm Form, typename Type>
struct DirectQuants {
  static constexpr size_t kStepDepth = Type::kLayout.block_codes();

  static size_t offset_of(size_t index) { return Type::kLayout.block_at(index); }

  template <size_t Inputs>
  static void add(const std::byte* panel, Range depth, const std::byte* const* inputs,
                  Totals<Isa, Inputs>& totals) {
    BlockProduct<Isa, Dot, Arithmetic::of(Type::kLayout), Form, Inputs>(inputs, depth.begin)
        .add_to(totals, PackedBlock<Isa, Type>(panel, depth.begin));
  }
};

/// All that a PackedBlock gives, worked out once.
template <typename Isa, Arithmetic Kind>
struct UnpackedBlock {
  static constexpr size_t kGroups = Kind.block_codes() / kGroupCodes;
  static constexpr size_t kPairs = Kind.is_long() ? kLongSpan / Kind.sub_block / 2 : 0;
  static constexpr size_t kSpans = Kind.block_codes() / Kind.span;
  static constexpr size_t kTurnDepth = Kind.is_long() ? 2 * Kind.sub_block : kGroupCodes;

  struct Pair {
    typename Isa::Ints multipliers[2];
    typename Isa::Shorts factors;  ///< Its corrections or its minimums, since no type has both.
  };
  static_assert(!Kind.has_corrections || !Kind.has_minimum);

  typename Isa::Ints values[kGroups][kGroupQuads][kParts<Isa>];
  std::array<Pair, kPairs * kParts<Isa>> pairs;
  typename Isa::Floats scales[kSpans + (Kind.has_minimum ? 1 : 0)][kParts<Isa>];

  template <typename Dot, typename Packed>
  void assign(const Packed& packed) {
#pragma GCC unroll 1
    for (size_t group = 0; group < kGroups; ++group) {
      unrolled<kParts<Isa>>([&](size_t part) {
        packed.open_group(group, part);
        typename Isa::Ints quads[kGroupQuads];
        with_each_index<kGroupQuads>(
            [&](auto quad) { quads[quad] = packed.template values<quad>(group, part); });
        unrolled<kGroupQuads>([&](size_t quad) { values[group][quad][part] = quads[quad]; });
      });
    }
#pragma GCC unroll 1
    for (size_t index = 0; index < pairs.size(); ++index) {
      const size_t pair = index / kParts<Isa>;
      const size_t part = index % kParts<Isa>;
      pairs[index] = {
          {packed.template multiplier<Dot, 0>(pair, part), packed.template multiplier<Dot, 1>(pair, part)},
          Kind.has_minimum ? packed.minimums(pair, part) : packed.corrections(pair, part)};
    }
    unrolled<kParts<Isa>>([&](size_t part) {
      unrolled<kSpans>([&](size_t span) { scales[span][part] = packed.scales(span, part); });
      if constexpr (Kind.has_minimum) scales[kSpans][part] = packed.minimum_scales(part);
    });
  }

  /// Reads it as a PackedBlock is read.
  struct Reader {
    const UnpackedBlock& block;
    Lookahead& lookahead;

    void start_block() const {}
    void start_group(size_t group) const {
      if (group % (kTurnDepth / kGroupCodes) == 0) lookahead.take_turn();
    }
    template <size_t Quad>
    [[nodiscard]] auto values(size_t group, size_t part) const {
      return block.values[group][Quad][part];
    }
    template <typename Dot, size_t Which>
    [[nodiscard]] auto multiplier(size_t pair, size_t part) const {
      return block.pairs[pair * kParts<Isa> + part].multipliers[Which];
    }
    [[nodiscard]] auto corrections(size_t pair, size_t part) const {
      return block.pairs[pair * kParts<Isa> + part].factors;
    }
    [[nodiscard]] auto minimums(size_t pair, size_t part) const { return corrections(pair, part); }
    [[nodiscard]] auto scales(size_t span, size_t part) const { return block.scales[span][part]; }
    [[nodiscard]] auto minimum_scales(size_t part) const { return block.scales[kSpans][part]; }
  };
};

template <typename Isa, typename Dot, Arithmetic Kind, InputForm Form>
struct WidenedQuants {
  /// About 20 KB, which stay in the first-level cache while all inputs pass.
  static constexpr size_t kWideDepth = 1024;
  static constexpr size_t kTileInputs = 8 / kParts<Isa>;
  using Block = UnpackedBlock<Isa, Kind>;
  static constexpr size_t kTurnDepth = Block::kTurnDepth;
  using Wide = Block[kWideDepth / Kind.block_codes()];

  template <size_t Inputs>
  static void add(const Wide& wide, Range depth, const std::byte* const* inputs, Totals<Isa, Inputs>& totals,
                  Lookahead& lookahead) {
    const Block* block = wide;
    for (size_t index = depth.begin; index < depth.end; index += Kind.block_codes(), ++block) {
      asm volatile("" : "+m"(totals));  // Keeps them out of the registers, which are all needed.
      BlockProduct<Isa, Dot, Kind, Form, Inputs>(inputs, index)
          .add_to(totals, typename Block::Reader{*block, lookahead});
    }
  }

  template <typename Type>
  struct Widener {
    [[gnu::flatten]] static void widen(const std::byte* panel, Range depth, Wide& wide) {
      Block* block = wide;
      for (size_t index = depth.begin; index < depth.end; index += Kind.block_codes(), ++block)
        block->template assign<Dot>(PackedBlock<Isa, Type>(panel, index));
    }
  };
};

template <typename Isa, typename Dot, typename Widened, InputForm Form, typename Type>
inline constexpr MatmulKernel kQuantKernel{
    multiply<Isa, DirectQuants<Isa, Dot, Form, Type>, Widened, typename Widened::template Widener<Type>>,
    &kEncoder<Isa, Form>};

}  // namespace numoe::kernels::simd
