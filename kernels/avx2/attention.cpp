// Both products widen a strip of cached values to floats, in the first-level cache, and then pass all queries
// over it. So the cost of a cache's type is shared by the heads of a group, and q8_0 is as fast as f16.

#include "base/range.h"
#include "kernels/avx2/avx2.h"
#include "kernels/avx2/vectors.h"
#include "kernels/formats/cached_row.h"

namespace numoe::kernels::avx2 {
namespace {

/// Twelve sums, three vectors of the queries and one of the cache fill the sixteen registers.
constexpr size_t kTileVectors = kCachedBlockValues / kLanes;
/// Eight rows of MLA's 576 values take 18 KB.
constexpr size_t kStripRows = 2 * kTileVectors;

template <typename Element>
void widen(const FloatBlock<Element>& block, __m256* out, size_t stride) {
  unrolled<kTileVectors>([&](size_t i) { out[i * stride] = load_floats(&block.values[i * kLanes]); });
}

void widen(const Q8Block& block, __m256* out, size_t stride) {
  const __m256 scale = _mm256_cvtph_ps(_mm_set1_epi16(static_cast<int16_t>(block.scale.bits)));
  unrolled<kTileVectors>([&](size_t i) {
    const __m128i codes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(&block.codes[i * kLanes]));
    out[i * stride] = _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(codes)) * scale;
  });
}

/// Fetches the upcoming rows a few at a time, so that memory works while the multipliers do.
class Lookahead {
 public:
  Lookahead(const CachedRows& rows, size_t turns)
      : rows_(rows.upcoming),
        row_bytes_(rows.upcoming_bytes),
        bytes_per_turn_(ceil_div(rows_.size() * row_bytes_, turns)) {}

  void take_turn() {
    for (size_t done = 0; done < bytes_per_turn_ && !rows_.empty(); done += kCacheLineBytes) {
      __builtin_prefetch(rows_.front() + offset_, 0, 2);
      offset_ += kCacheLineBytes;
      if (offset_ < row_bytes_) continue;
      rows_ = rows_.subspan(1);
      offset_ = 0;
    }
  }

 private:
  std::span<const std::byte* const> rows_;
  size_t row_bytes_;
  size_t bytes_per_turn_;
  size_t offset_ = 0;
};

template <size_t Queries>
void add_outer_product(__m256 (&sums)[Queries][kTileVectors], const __m256 (&inputs)[Queries],
                       const __m256* cached) {
  unrolled<kTileVectors>([&](size_t i) {
    __m256 vector = cached[i];
    asm("" : "+x"(vector));  // Else GCC loads it again for each query.
    unrolled<Queries>(
        [&](auto query) { sums[query][i] = _mm256_fmadd_ps(vector, inputs[query], sums[query][i]); });
  });
}

/// `strip` interleaves four rows, a vector at a time. Writes the scores of the first `rows` of them.
template <size_t Queries>
[[gnu::flatten]] void score_tile(const __m256* strip, size_t rows, size_t width, const float* const* queries,
                                 float* scores) {
  __m256 sums[Queries][kTileVectors] = {};
  __m256 inputs[Queries];
  size_t i = 0;
  for (; i + kLanes <= width; i += kLanes, strip += kTileVectors) {
    unrolled<Queries>([&](size_t query) { inputs[query] = load_floats(queries[query] + i); });
    add_outer_product(sums, inputs, strip);
  }
  if (i < width) {
    unrolled<Queries>(
        [&](auto query) { inputs[query] = _mm256_maskload_ps(queries[query] + i, lanes_below(i, width)); });
    add_outer_product(sums, inputs, strip);
  }
  unrolled<Queries>([&](size_t query) {
    const __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(sums[query][0], sums[query][1]),
                                         _mm256_hadd_ps(sums[query][2], sums[query][3]));
    const __m128 four = _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
    if (rows >= kTileVectors) {
      _mm_storeu_ps(scores + query * kBlockPositions, four);
    } else {
      _mm_maskstore_ps(scores + query * kBlockPositions, _mm256_castsi256_si128(lanes_below(0, rows)), four);
    }
  });
}

template <typename Block>
void score(const CachedRows& keys, std::span<const float* const> queries, float* scores) noexcept {
  const size_t blocks = ceil_div(keys.width, kCachedBlockValues);
  const size_t tile_vectors = blocks * kTileVectors * kTileVectors;
  __m256 strip[kStripRows * kMostCachedWidth / kLanes];
  Lookahead lookahead(keys,
                      ceil_div(keys.rows.size(), kTileVectors) * ceil_div(queries.size(), kTileQueries));
  for (size_t first = 0; first < keys.rows.size(); first += kStripRows) {
    const size_t rows = std::min(kStripRows, keys.rows.size() - first);
    for (size_t row = 0; row < round_up(rows, kTileVectors); ++row) {
      const auto* stored = blocks_of<Block>(keys.rows[first + std::min(row, rows - 1)]);
      __m256* out = strip + row / kTileVectors * tile_vectors + row % kTileVectors;
      for (size_t block = 0; block < blocks; ++block)
        widen(stored[block], out + block * kTileVectors * kTileVectors, kTileVectors);
    }
    for (size_t query = 0; query < queries.size(); query += kTileQueries) {
      for (size_t row = 0; row < rows; row += kTileVectors) {
        lookahead.take_turn();
        with_constant<kTileQueries>(std::min(kTileQueries, queries.size() - query), [&](auto count) {
          score_tile<count>(strip + row / kTileVectors * tile_vectors, rows - row, keys.width,
                            &queries[query], scores + query * kBlockPositions + first + row);
        });
      }
    }
  }
}

/// `strip` holds one block of each of `rows` rows. Writes the sums from `column` on.
template <size_t Queries>
[[gnu::flatten]] void mix_tile(const __m256* strip, size_t rows, const float* weights, float* out,
                               size_t column, size_t width) {
  __m256 sums[Queries][kTileVectors] = {};
  for (size_t row = 0; row < rows; ++row, strip += kTileVectors) {
    __m256 inputs[Queries];
    unrolled<Queries>(
        [&](auto query) { inputs[query] = _mm256_set1_ps(weights[query * kBlockPositions + row]); });
    add_outer_product(sums, inputs, strip);
  }
  unrolled<Queries>([&](size_t query) {
    unrolled<kTileVectors>(
        [&](auto i) { store_below(out + query * width, column + i * kLanes, width, sums[query][i]); });
  });
}

template <typename Block>
void mix(const CachedRows& values, const float* weights, size_t queries, float* out) noexcept {
  const size_t blocks = ceil_div(values.width, kCachedBlockValues);
  __m256 strip[kBlockPositions * kTileVectors];
  Lookahead lookahead(values, blocks * ceil_div(queries, kTileQueries));
  for (size_t block = 0; block < blocks; ++block) {
    for (size_t row = 0; row < values.rows.size(); ++row)
      widen(blocks_of<Block>(values.rows[row])[block], strip + row * kTileVectors, 1);
    for (size_t query = 0; query < queries; query += kTileQueries) {
      lookahead.take_turn();
      with_constant<kTileQueries>(std::min(kTileQueries, queries - query), [&](auto count) {
        mix_tile<count>(strip, values.rows.size(), weights + query * kBlockPositions,
                        out + query * values.width, block * kCachedBlockValues, values.width);
      });
    }
  }
}

}  // namespace

constinit const std::array<CacheKernels, kCacheFormatCount> kCacheKernels =
    for_cache_formats([]<typename Block>() {
      return CacheKernels{score<Block>, mix<Block>};
    });

}  // namespace numoe::kernels::avx2
