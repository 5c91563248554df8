#pragma once

// Rounds the two sides of attention's products to 16-bit integers.
//
// A cached row is scaled so that its largest magnitude is kMostCached. The *factors* that meet it, which are
// a query or its weights, are scaled so that their magnitudes sum to at most kMostSum. So no dot product
// exceeds 32 bits, and the integer sums are exact in any order.
//
// A 32-bit lane holds a *pair*: numbers i and i + 16 of a run of 32, which takes no shuffles.

#include <algorithm>

#include "kernels/simd/cached_rows.h"
#include "kernels/simd/eights.h"
#include "kernels/simd/transpose.h"
#include "kernels/unaligned.h"

namespace numoe::kernels::simd {

inline constexpr size_t kRunPairs = kCachedBlockValues / 2;

/// Up to Most factors, rounded.
template <size_t Most>
struct FixedFactors {
  float scale;
  int32_t excess;  ///< See Isa::add_products.
  std::array<int16_t, Most> codes;

  [[nodiscard]] int32_t pair(size_t index) const { return load_unaligned<int32_t>(&codes[2 * index]); }
};

/// The same pairs of many cached rows, or many columns of a pair of rows, as a tile reads them.
template <typename Isa, size_t MostPairs>
struct FixedStrip {
  typename Isa::Ints pairs[MostPairs][2];
  typename Isa::Ints excess[2];

  void sum_excess(size_t runs) {
    typename Isa::Ints sums[2] = {};
    for (size_t first = 0; Isa::kHasExcess && first < runs * kRunPairs; first += kRunPairs) {
      unrolled<kRunPairs>([&](size_t i) {
        const size_t pair = first + i / 2;
        sums[i % 2] += Isa::multiply_pairs(pairs[pair][i % 2], pairs[pair + kRunPairs / 2][i % 2]);
      });
    }
    unrolled<2>([&](size_t side) { excess[side] = sums[side]; });
  }
};

template <typename Isa>
class FixedPoint {
 public:
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;

  static constexpr size_t kLanes = Isa::kLanes;
  static constexpr size_t kRunVectors = kCachedBlockValues / kLanes;

  /// Count rows, of which those beyond the last repeat it with a scale of 0.
  template <typename Block, size_t Count>
  struct Rows {
    const Block* starts[Count];
    float scales[Count];
    float inverses[Count];

    /// Only the given blocks of a row count.
    Rows(std::span<const std::byte* const> rows, Range blocks) {
      F16 largest[Count];
      for (size_t row = 0; row < Count; ++row) {
        starts[row] = blocks_of<Block>(rows[std::min(row, rows.size() - 1)]) + blocks.begin;
        largest[row] = row < rows.size() ? largest_half({starts[row], blocks.size()}) : F16{};
      }
      constexpr float kStep = (std::is_same_v<Block, Q8Block> ? 127 : 1) / kMostCached;
      for (size_t row = 0; row < Count; row += kLanes) {
        const Floats scale = Isa::floats(largest + row) * kStep;
        store_unaligned(scales + row, scale);
        store_unaligned(inverses + row, scale > 0 ? 1 / scale : Floats{});
      }
    }
  };

  /// `floats` gives each vector of `runs` runs.
  template <size_t Most, typename FloatsOf>
  static void round_factors(const FloatsOf& floats, size_t runs, FixedFactors<Most>& factors) {
    const auto larger = [](auto a, auto b) { return a > b ? a : b; };
    Eight sums[2] = {};
    Eight largest{};
    for (size_t run = 0; run < runs; ++run) {
      unrolled<kRunVectors>([&](size_t i) {
        const auto magnitudes = reinterpret_cast<Ints>(floats(run * kRunVectors + i)) & 0x7FFF'FFFFU;
        for_each_eight(reinterpret_cast<Floats>(magnitudes), [&](size_t index, Eight some) {
          sums[(i * kLanes / 8 + index) % 2] += some;
          largest = larger(largest, some);
        });
      });
    }
    // The sum comes second, so that NaN reaches the scale.
    factors.scale =
        larger(fold_lanes(largest, larger) * (1 / kMostFactor),
               fold_lanes(sums[0] + sums[1], [](Eight a, Eight b) { return a + b; }) * (1 / kMostSum));
    const float inverse = factors.scale > kNegligible ? 1 / factors.scale : 0;
    Ints excess{};
    for (size_t run = 0; run < runs; ++run) {
      Ints pairs[kRunVectors / 2];
      unrolled<kRunVectors / 2>([&](size_t i) {
        const size_t low = run * kRunVectors + i;
        pairs[i] = join(floats(low), inverse, floats(low + kRunVectors / 2), inverse);
        store_unaligned(&factors.codes[run * kCachedBlockValues + 2 * i * kLanes], pairs[i]);
      });
      if constexpr (Isa::kHasExcess) excess += Isa::multiply_pairs(pairs[0], pairs[1]);
    }
    factors.excess = static_cast<int32_t>(fold(excess, [](Ints a, Ints b) { return a + b; }));
  }

  /// A vector of the strip gets the same pair of as many keys as it has lanes.
  template <typename Block, typename Strip>
  [[gnu::flatten, gnu::noinline]] static void round_keys(const Rows<Block, 2 * kLanes>& rows, size_t blocks,
                                                         Strip& strip) {
    for (size_t side = 0; side < 2; ++side) {
      for (size_t block = 0; block < blocks; ++block) {
        unrolled<kRunVectors / 2>([&](size_t i) {
          Ints square[kLanes];
          unrolled<kLanes>([&](size_t key) {
            const Block& own = rows.starts[side * kLanes + key][block];
            const float inverse = rows.inverses[side * kLanes + key];
            square[key] =
                join(floats_of<Isa>(own, i), inverse, floats_of<Isa>(own, i + kRunVectors / 2), inverse);
          });
          transpose(square);
          unrolled<kLanes>(
              [&](size_t pair) { strip.pairs[block * kRunPairs + i * kLanes + pair][side] = square[pair]; });
        });
      }
    }
    strip.sum_excess(blocks);
  }

  /// A vector of a strip gets some columns of a pair of rows.
  template <typename Block, typename Strip>
  [[gnu::flatten, gnu::noinline]] static void round_values(const Rows<Block, kBlockPositions>& rows,
                                                           size_t runs, size_t block,
                                                           Strip (&strips)[kRunVectors / 2]) {
    for (size_t pair = 0; pair < runs * kRunPairs; ++pair) {
      const size_t low = pair + pair / kRunPairs * kRunPairs;
      const size_t high = low + kRunPairs;
      Ints both[kRunVectors];
      unrolled<kRunVectors>([&](size_t i) {
        both[i] = join(floats_of<Isa>(rows.starts[low][block], i), rows.inverses[low],
                       floats_of<Isa>(rows.starts[high][block], i), rows.inverses[high]);
      });
      unrolled<kRunVectors>([&](size_t i) { strips[i / 2].pairs[pair][i % 2] = both[i]; });
    }
    for (Strip& strip : strips) strip.sum_excess(runs);
  }

 private:
  static constexpr float kMostCached = 8191;
  static constexpr float kMostFactor = 24'000;
  static constexpr float kMostSum = 258'000;
  // With room for the rounding of each factor, and for a q8_0 code of -128.
  static_assert((kMostSum + kMostCachedWidth) * kMostCached * 128 / 127 < 0x1p31F);
  static_assert(kMostFactor + kMostCached * 128 / 127 < INT16_MAX, "Winograd's product adds the two sides");

  template <size_t Distance = 1, typename Vector, typename Combine>
  static auto fold(Vector vector, const Combine& combine) {
    if constexpr (Distance * sizeof(vector[0]) == sizeof(vector))
      return vector[0];
    else
      return fold<2 * Distance>(
          combine(vector, shuffle<[](size_t i) { return i ^ Distance; }>(vector, vector)), combine);
  }

  // Compared as bits, NaN is the largest of all, and so reaches the scale.
  static F16 largest_half(std::span<const FloatBlock<F16>> blocks) {
    using Shorts = typename Isa::Shorts;
    const auto larger = [](Shorts a, Shorts b) { return a > b ? a : b; };
    Shorts largest{};
    for (const FloatBlock<F16>& block : blocks) {
      unrolled<kRunVectors / 2>([&](size_t i) {
        largest = larger(largest, load_unaligned<Shorts>(&block.values[2 * i * kLanes]) & INT16_MAX);
      });
    }
    return {static_cast<uint16_t>(fold(largest, larger))};
  }
  static F16 largest_half(std::span<const Q8Block> blocks) {
    int largest = 0;
    for (const Q8Block& block : blocks) largest = std::max(largest, block.scale.bits & INT16_MAX);
    return {static_cast<uint16_t>(largest)};
  }

  static Ints join(Floats low, float low_inverse, Floats high, float high_inverse) {
    const auto round = [](Floats floats, float inverse) {
      return reinterpret_cast<Ints>(
          Isa::multiply_add(floats, Isa::broadcast(inverse), Isa::broadcast(kRounder)));
    };
    return Isa::join_halves(round(low, low_inverse), round(high, high_inverse));
  }
};

}  // namespace numoe::kernels::simd
