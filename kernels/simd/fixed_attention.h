#pragma once

// The CacheKernels in the integers of fixed_point.h, which multiply up to twice as fast as floats. Both
// products round a strip of the cache into the first-level cache, and then pass all queries over it.

#include "kernels/simd/fixed_point.h"

namespace numoe::kernels::simd {

template <typename Isa>
class FixedAttention {
 public:
  /// A *tile* is the sums that stay in registers: some queries, with two vectors for each.
  static constexpr size_t kTileQueries = Isa::kIntegerSums / 2;

  [[gnu::flatten]] static void prepare(std::span<const float> query, PreparedQuery& prepared) noexcept {
    for (size_t segment = 0; segment < ceil_div(query.size(), kSegmentValues); ++segment) {
      const auto floats = [&](size_t vector) {
        const size_t first = std::min(segment * kSegmentValues + vector * kLanes, query.size());
        return Isa::load_below(query.data(), first, query.size());
      };
      Fixed::round_factors(floats, blocks_of_segment(query.size(), segment).size(),
                           reinterpret_cast<QuerySegment*>(&prepared)[segment]);
    }
  }

  template <typename Block>
  [[gnu::flatten]] static void score(const CachedRows& keys, std::span<const PreparedQuery> queries,
                                     float* scores) noexcept {
    const EvenTiles<kTileQueries> tiles(queries.size());
    RowLookahead lookahead(keys, ceil_div(keys.rows.size(), kTileLanes) * tiles.count);
    KeyStrip strip;
    for (size_t first = 0; first < keys.rows.size(); first += kTileLanes) {
      for (size_t segment = 0; segment < ceil_div(keys.width, kSegmentValues); ++segment) {
        const Range blocks = blocks_of_segment(keys.width, segment);
        const typename Fixed::template Rows<Block, kTileLanes> rows(keys.rows.subspan(first), blocks);
        Fixed::round_keys(rows, blocks.size(), strip);
        tiles.for_each([&](size_t query, auto count) {
          if (segment == 0) lookahead.take_turn();
          score_tile<count>(strip, blocks.size(), rows.scales, &queries[query], segment,
                            scores + query * kBlockPositions + first);
        });
      }
    }
  }

  template <typename Block>
  [[gnu::flatten]] static void mix(const CachedRows& values, const float* weights,
                                   std::span<const SoftmaxBlend> blends, float* out) noexcept {
    const size_t runs = ceil_div(values.rows.size(), kCachedBlockValues);
    const EvenTiles<kTileQueries> tiles(blends.size());
    RowLookahead lookahead(values, ceil_div(values.width, kTileLanes) * tiles.count);
    Weights rounded[kMostQueries];
    ValueStrip strips[kCachedBlockValues / kTileLanes];
    for (size_t segment = 0; segment < ceil_div(values.width, kSegmentValues); ++segment) {
      const Range blocks = blocks_of_segment(values.width, segment);
      const typename Fixed::template Rows<Block, kBlockPositions> rows(values.rows, blocks);
      for (size_t query = 0; query < blends.size(); ++query) {
        const auto scaled = [&](size_t i) {
          return Isa::floats(weights + query * kBlockPositions + i * kLanes) *
                 Isa::floats(rows.scales + i * kLanes);
        };
        Fixed::round_factors(scaled, kBlockPositions / kCachedBlockValues, rounded[query]);
      }
      const Range columns = blocks.scaled(kCachedBlockValues).overlap({0, values.width});
      for (size_t column = columns.begin; column < columns.end; column += kTileLanes) {
        const size_t in_block = column % kCachedBlockValues;
        if (in_block == 0)
          Fixed::round_values(rows, runs, column / kCachedBlockValues - blocks.begin, strips);
        tiles.for_each([&](size_t query, auto count) {
          lookahead.take_turn();
          mix_tile<count>(strips[in_block / kTileLanes], runs, &rounded[query], &blends[query],
                          out + query * values.width, column, values.width);
        });
      }
    }
  }

 private:
  using Fixed = FixedPoint<Isa>;
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;

  /// Each *segment* of a row has its own scale. MLA's latent fills one, and so is not rounded with its RoPE
  /// part, which can be far larger.
  static constexpr size_t kSegmentValues = 512;
  static constexpr size_t kLanes = Isa::kLanes;
  static constexpr size_t kTileLanes = 2 * kLanes;

  using QuerySegment = FixedFactors<kSegmentValues>;
  using Weights = FixedFactors<kBlockPositions>;
  using KeyStrip = FixedStrip<Isa, kSegmentValues / 2>;
  using ValueStrip = FixedStrip<Isa, kBlockPositions / 2>;
  static_assert(sizeof(QuerySegment) * kMostCachedWidth / kSegmentValues <= sizeof(PreparedQuery));

  static Range blocks_of_segment(size_t width, size_t segment) {
    return Range{segment, segment + 1}
        .scaled(kSegmentValues / kCachedBlockValues)
        .overlap({0, ceil_div(width, kCachedBlockValues)});
  }

  template <size_t Queries, typename Strip, typename FactorsOf>
  static void multiply(Ints (&sums)[Queries][2], const Strip& strip, size_t runs,
                       const FactorsOf& factors_of) {
    unrolled<2 * Queries>([&](size_t i) {
      sums[i / 2][i % 2] =
          Isa::kHasExcess ? -(strip.excess[i % 2] + Isa::broadcast(factors_of(i / 2).excess)) : Ints{};
    });
    for (size_t first = 0; first < runs * kRunPairs; first += kRunPairs) {
      unrolled<kRunPairs / 2>([&](size_t step) {
        const size_t pairs[2] = {first + step, first + step + kRunPairs / 2};
        Ints cached[2][2];
        unrolled<4>(
            [&](size_t i) { cached[i % 2][i / 2] = Isa::in_register(strip.pairs[pairs[i / 2]][i % 2]); });
        unrolled<Queries>([&](size_t query) {
          Ints factors[2];
          unrolled<2>([&](size_t i) {
            factors[i] = Isa::in_register(Isa::broadcast(factors_of(query).pair(pairs[i])));
          });
          Isa::add_products(sums[query], cached, factors);
        });
      });
    }
  }

  template <size_t Queries>
  [[gnu::flatten, gnu::noinline]] static void score_tile(const KeyStrip& strip, size_t runs,
                                                         const float* key_scales,
                                                         const PreparedQuery* queries, size_t segment,
                                                         float* scores) {
    const auto* first = reinterpret_cast<const std::byte*>(queries) + segment * sizeof(QuerySegment);
    const auto factors_of = [&](size_t query) -> const QuerySegment& {
      return *reinterpret_cast<const QuerySegment*>(first + query * sizeof(PreparedQuery));
    };
    Ints sums[Queries][2];
    multiply(sums, strip, runs, factors_of);
    unrolled<Queries>([&](size_t query) {
      const Floats scale = Isa::broadcast(factors_of(query).scale);
      unrolled<2>([&](size_t side) {
        float* out = scores + query * kBlockPositions + side * kLanes;
        const Floats dots = Isa::to_floats(sums[query][side]) * Isa::floats(key_scales + side * kLanes);
        store_unaligned(out, segment == 0 ? dots * scale : Isa::multiply_add(dots, scale, Isa::floats(out)));
      });
    });
  }

  template <size_t Queries>
  [[gnu::flatten, gnu::noinline]] static void mix_tile(const ValueStrip& strip, size_t runs,
                                                       const Weights* weights, const SoftmaxBlend* blends,
                                                       float* out, size_t column, size_t width) {
    Ints sums[Queries][2];
    multiply(sums, strip, runs, [&](size_t query) -> const Weights& { return weights[query]; });
    const auto blend_all = [&](size_t end) {
      unrolled<Queries>([&](size_t query) {
        const SoftmaxBlend blend = blends[query];
        if (blend.adds_nothing) return;
        float* own = out + query * width + column;
        const Floats scale = Isa::broadcast(weights[query].scale * blend.added_factor);
        unrolled<2>([&](size_t side) {
          const size_t first = std::min(side * kLanes, end);
          const Floats kept = blend.replaces ? Floats{} : blend.own_factor * Isa::load_below(own, first, end);
          Isa::store_below(own, first, end,
                           Isa::multiply_add(Isa::to_floats(sums[query][side]), scale, kept));
        });
      });
    };
    // A constant spares the usual tile all masks.
    if (column + kTileLanes <= width) return blend_all(kTileLanes);
    blend_all(width - column);
  }
};

}  // namespace numoe::kernels::simd
