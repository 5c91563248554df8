#pragma once

// The CacheKernels in floats, with the bits of the portable ones. Both products widen a strip of cached
// values into the first-level cache, and then pass all queries over it.

#include "kernels/simd/cached_rows.h"
#include "kernels/simd/eights.h"
#include "kernels/unaligned.h"

namespace numoe::kernels::simd {

template <typename Isa>
class FloatAttention {
 public:
  /// A *tile* is the sums that stay in registers: some queries, with some vectors for each.
  static constexpr size_t kTileVectors = 4;
  static constexpr size_t kTileQueries = Isa::kFloatSums / kTileVectors;

  static void prepare(std::span<const float> query, PreparedQuery& prepared) noexcept {
    float* end = std::copy(query.begin(), query.end(), prepared.room.data());
    std::fill_n(end, round_up(query.size(), 8) - query.size(), 0.0F);
  }

  template <typename Block>
  [[gnu::flatten]] static void score(const CachedRows& keys, std::span<const PreparedQuery> queries,
                                     float* scores) noexcept {
    const size_t tile_vectors = round_up(keys.width, kCachedBlockValues) * kTileRows / kLanes;
    Floats strip[kStripRows * kMostCachedWidth / kLanes];
    RowLookahead lookahead(keys,
                           ceil_div(keys.rows.size(), kTileRows) * ceil_div(queries.size(), kTileQueries));
    for (size_t first = 0; first < keys.rows.size(); first += kStripRows) {
      const size_t rows = std::min(kStripRows, keys.rows.size() - first);
      for (size_t row = 0; row < round_up(rows, kTileRows); ++row) {
        widen_key(blocks_of<Block>(keys.rows[first + std::min(row, rows - 1)]), keys.width, row % kTileRows,
                  strip + row / kTileRows * tile_vectors);
      }
      for (size_t query = 0; query < queries.size(); query += kTileQueries) {
        for (size_t row = 0; row < rows; row += kTileRows) {
          lookahead.take_turn();
          with_constant<kTileQueries>(std::min(kTileQueries, queries.size() - query), [&](auto count) {
            score_tile<count>(strip + row / kTileRows * tile_vectors, keys.width, &queries[query],
                              scores + query * kBlockPositions + first + row);
          });
        }
      }
    }
  }

  template <typename Block>
  [[gnu::flatten]] static void mix(const CachedRows& values, const float* weights,
                                   std::span<const SoftmaxBlend> blends, float* out) noexcept {
    const size_t blocks = ceil_div(values.width, kCachedBlockValues);
    Floats strip[kBlockPositions * kTileVectors];
    RowLookahead lookahead(values, ceil_div(blocks, kTileBlocks) * ceil_div(blends.size(), kTileQueries));
    for (size_t first = 0; first < blocks; first += kTileBlocks) {
      for (size_t row = 0; row < values.rows.size(); ++row) {
        unrolled<kTileBlocks>([&](size_t block) {
          widen(blocks_of<Block>(values.rows[row])[std::min(first + block, blocks - 1)],
                [&](size_t i, Floats floats) {
                  strip[row * kTileVectors + block * kBlockVectors + i] = floats;
                });
        });
      }
      for (size_t query = 0; query < blends.size(); query += kTileQueries) {
        lookahead.take_turn();
        with_constant<kTileQueries>(std::min(kTileQueries, blends.size() - query), [&](auto count) {
          mix_tile<count>(strip, values.rows.size(), weights + query * kBlockPositions, &blends[query],
                          out + query * values.width, first * kCachedBlockValues, values.width);
        });
      }
    }
  }

 private:
  using Floats = typename Isa::Floats;

  static constexpr size_t kLanes = Isa::kLanes;
  static constexpr size_t kBlockVectors = kCachedBlockValues / kLanes;
  /// The keys of a tile, at eight lanes each, or the blocks of its values.
  static constexpr size_t kTileRows = kTileVectors * kLanes / 8;
  static constexpr size_t kTileBlocks = kTileVectors / kBlockVectors;
  /// Eight rows of MLA's 576 values take 18 KB.
  static constexpr size_t kStripRows = 8;

  /// Calls use(index, floats) for each vector of a block.
  template <typename Block, typename Use>
  static void widen(const Block& block, const Use& use) {
    unrolled<kBlockVectors>([&](size_t i) { use(i, floats_of<Isa>(block, i)); });
  }

  /// A tile's keys lie interleaved, eight values at a time. Vector i has keys i, i + 4 and so on.
  template <typename Block>
  static void widen_key(const Block* blocks, size_t width, size_t row, Floats* tile) {
    auto* out = reinterpret_cast<std::byte*>(tile + row % kTileVectors) + row / kTileVectors * sizeof(Eight);
    for (size_t first = 0; first < width; first += kCachedBlockValues) {
      widen(*blocks++, [&](size_t /*index*/, Floats floats) {
        for_each_eight(floats, [&](size_t /*index*/, Eight eight) {
          store_unaligned(out, eight);
          out += kTileVectors * sizeof(Floats);
        });
      });
    }
  }

  template <size_t Queries, typename InputOf>
  static void add_outer_product(Floats (&sums)[Queries][kTileVectors], const Floats* cached,
                                const InputOf& input_of) {
    Floats inputs[Queries];
    unrolled<Queries>([&](size_t query) { inputs[query] = input_of(query); });
    unrolled<kTileVectors>([&](size_t i) {
      const Floats vector = Isa::loaded_once(cached[i]);
      unrolled<Queries>(
          [&](size_t query) { sums[query][i] = Isa::multiply_add(vector, inputs[query], sums[query][i]); });
    });
  }

  template <size_t Queries>
  [[gnu::flatten, gnu::noinline]] static void score_tile(const Floats* tile, size_t width,
                                                         const PreparedQuery* queries, float* scores) {
    Floats sums[Queries][kTileVectors] = {};
    for (size_t i = 0; i < width; i += 8, tile += kTileVectors)
      add_outer_product(sums, tile, [&](size_t query) { return Isa::repeat_eight(&queries[query].room[i]); });
    unrolled<Queries>([&](size_t query) {
      const Floats halves = Isa::add_neighbours(Isa::add_neighbours(sums[query][0], sums[query][1]),
                                                Isa::add_neighbours(sums[query][2], sums[query][3]));
      float* out = scores + query * kBlockPositions;
      for_each_eight(halves, [&](size_t index, Eight eight) {
        const auto four = __builtin_shufflevector(eight, eight, 0, 1, 2, 3) +
                          __builtin_shufflevector(eight, eight, 4, 5, 6, 7);
        store_unaligned(out + 4 * index, four);
      });
    });
  }

  /// `strip` holds a tile's columns of each of `rows` values.
  template <size_t Queries>
  [[gnu::flatten, gnu::noinline]] static void mix_tile(const Floats* strip, size_t rows, const float* weights,
                                                       const SoftmaxBlend* blends, float* out, size_t column,
                                                       size_t width) {
    Floats sums[Queries][kTileVectors] = {};
    for (size_t row = 0; row < rows; ++row, strip += kTileVectors)
      add_outer_product(sums, strip,
                        [&](size_t query) { return Isa::broadcast(weights[query * kBlockPositions + row]); });
    unrolled<Queries>([&](size_t query) {
      const SoftmaxBlend blend = blends[query];
      if (blend.adds_nothing) return;
      float* own = out + query * width;
      unrolled<kTileVectors>([&](size_t i) {
        const size_t first = column + i * kLanes;
        const Floats sum = sums[query][i];
        Isa::store_below(own, first, width,
                         blend.replaces ? sum
                                        : blend.own_factor * Isa::load_below(own, first, width) +
                                              blend.added_factor * sum);
      });
    });
  }
};

}  // namespace numoe::kernels::simd
