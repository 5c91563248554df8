// Codes are widened to 16 bits and multiplied in pairs by vpmaddwd. A 32-bit lane holds one row's quad
// w0…w3 as two pairs, even = (w0, w2) and odd = (w1, w3); the activations a0…a3 are paired likewise.
//
// With few inputs, memory sets the pace and the dot product is taken directly. With many, the multiplier
// does (Haswell has only one), and Winograd's inner product halves its work:
//
//   (w.even + a.odd) · (w.odd + a.even)  =  w·a  +  w.even · w.odd  +  a.even · a.odd
//
// The last two terms each depend on one side only, so they are computed once and subtracted. All of it is
// exact integer arithmetic, so both ways give the same bits.

#include <algorithm>
#include <cstring>

#include "base/range.h"
#include "kernels/avx2/avx2.h"
#include "kernels/avx2/vectors.h"
#include "kernels/formats/q8.h"

namespace numoe::kernels::avx2 {
namespace {

struct InputBlock {
  struct Quad {
    int32_t even;
    int32_t odd;
  };
  std::array<Quad, kQ8Quads> quads;
  float scale;
  int32_t direct_start;    ///< Cancels the offset of the weights' codes.
  int32_t winograd_start;  ///< Cancels that and a.even · a.odd.
};

struct WeightPairs {
  __m256i even;
  __m256i odd;
};

/// A panel's block made ready for many inputs.
struct WideBlock {
  WeightPairs quads[kQ8Quads][kHalves];
  __m256i self_products[kHalves];
  __m256 scales[kHalves];
};

constexpr size_t kMostDirectInputs = 4;
constexpr size_t kDirectPrefetchBytes = 512;
/// Eight sums, four vectors of weights, two of inputs and two temporaries fill the sixteen registers.
constexpr size_t kTileInputs = 4;
/// 18 KB of widened blocks, which stay in the first-level cache while all inputs pass.
constexpr size_t kWideBlocks = 16;

int32_t sum_of_lanes(__m256i vector) {
  const auto add = [](__m256 a, __m256 b) {
    return _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
  };
  return std::bit_cast<int32_t>(fold_lanes(_mm256_castsi256_ps(vector), add)[0]);
}

int32_t largest_magnitude_bits(const float* values) {
  const auto larger = [](__m256 a, __m256 b) {
    return _mm256_castsi256_ps(_mm256_max_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
  };
  __m256 largest = _mm256_setzero_ps();
  for (size_t i = 0; i < kQ8BlockValues; i += kLanes) {
    largest = larger(largest, _mm256_andnot_ps(_mm256_set1_ps(-0.0F), load_floats(values + i)));
  }
  return std::bit_cast<int32_t>(fold_lanes(largest, larger)[0]);
}

/// Rounds sixteen values into four InputBlock::Quad.
__m256i round_to_quads(const float* values, float inverse) {
  const auto round = [&](size_t first) {
    return _mm256_cvtps_epi32(_mm256_permute_ps(load_floats(values + first), 0b11'01'10'00) * inverse);
  };
  return _mm256_permute4x64_epi64(_mm256_packs_epi32(round(0), round(kLanes)), 0b11'01'10'00);
}

void encode(std::span<const float> values, std::byte* blocks) noexcept {
  auto* block = reinterpret_cast<InputBlock*>(blocks);
  for (; !values.empty(); values = values.subspan(kQ8BlockValues), ++block) {
    const auto rounding = Q8Rounding::for_largest(largest_magnitude_bits(values.data()));
    __m256i direct = _mm256_setzero_si256();
    __m256i cross = _mm256_setzero_si256();
    for (size_t first = 0; first < kQ8BlockValues; first += 2 * kLanes) {
      const __m256i quads = round_to_quads(&values[first], rounding.inverse);
      std::memcpy(&block->quads[first / kQ8QuadValues], &quads, sizeof(quads));
      direct = _mm256_sub_epi32(direct, _mm256_madd_epi16(quads, _mm256_set1_epi16(kQ8CodeOffset)));
      cross = _mm256_add_epi32(cross, _mm256_madd_epi16(quads, _mm256_srli_epi64(quads, 32)));
    }
    block->scale = rounding.scale;
    block->direct_start = sum_of_lanes(direct);
    block->winograd_start = sum_of_lanes(_mm256_sub_epi32(direct, cross));
  }
}

WeightPairs load_pairs(const Q8PanelBlock& block, size_t quad, size_t half) {
  const __m256i codes =
      _mm256_load_si256(reinterpret_cast<const __m256i*>(&block.codes[quad][half * kLanes]));
  return {_mm256_and_si256(codes, _mm256_set1_epi16(0xFF)), _mm256_srli_epi16(codes, 8)};
}

/// sum += a · b, pair by pair. The empty asm stops GCC from regrouping a block's additions into a tree,
/// whose partial sums would not fit the registers.
void add_products(__m256i& sum, __m256i a, __m256i b) {
  sum = _mm256_add_epi32(sum, _mm256_madd_epi16(a, b));
  asm volatile("" : "+x"(sum));
}

/// Else GCC reloads the weights for each input, and loads become the limit.
WeightPairs in_registers(WeightPairs pairs) {
  asm volatile("" : "+x"(pairs.even), "+x"(pairs.odd));
  return pairs;
}

__m256 add_block(__m256 total, __m256i dot, __m256 weight_scales, float input_scale) {
  return _mm256_fmadd_ps(_mm256_cvtepi32_ps(dot), weight_scales * input_scale, total);
}

const Q8PanelBlock* panel_at(const Matmul& job, size_t row) {
  return reinterpret_cast<const Q8PanelBlock*>(job.panels + row / kPanelRows * job.panel_stride);
}

const InputBlock* input_at(const Matmul& job, size_t input) {
  return reinterpret_cast<const InputBlock*>(job.inputs[input]);
}

template <size_t Inputs>
void add_direct_block(const Q8PanelBlock& weights, const Matmul& job, size_t block,
                      __m256 (&totals)[Inputs][kHalves]) {
  __m256i dots[Inputs][kHalves];
  unrolled<Inputs>([&](auto input) {
    dots[input][0] = dots[input][1] = _mm256_set1_epi32(input_at(job, input)[block].direct_start);
  });
  prefetch(&weights, kDirectPrefetchBytes);
  unrolled<kQ8Quads>([&](auto quad) {
    prefetch(&weights.codes[quad], kDirectPrefetchBytes);
    const WeightPairs pairs[kHalves] = {load_pairs(weights, quad, 0), load_pairs(weights, quad, 1)};
    unrolled<Inputs>([&](auto input) {
      const InputBlock::Quad& values = input_at(job, input)[block].quads[quad];
      unrolled<kHalves>([&](auto half) {
        add_products(dots[input][half], pairs[half].even, _mm256_set1_epi32(values.even));
        add_products(dots[input][half], pairs[half].odd, _mm256_set1_epi32(values.odd));
      });
    });
  });
  unrolled<kHalves>([&](auto half) {
    const __m256 scales = load_floats(&weights.scales[half * kLanes]);
    unrolled<Inputs>([&](auto input) {
      totals[input][half] =
          add_block(totals[input][half], dots[input][half], scales, input_at(job, input)[block].scale);
    });
  });
}

/// Multiplies the panels that start at `rows`, reading them side by side.
template <size_t Inputs, size_t Streams>
[[gnu::flatten]] void multiply_direct(const Matmul& job, const std::array<size_t, Streams>& rows) {
  __m256 totals[Streams][Inputs][kHalves] = {};
  for (size_t block = 0; block < job.depth / kQ8BlockValues; ++block) {
    for (size_t stream = 0; stream < Streams; ++stream) {
      add_direct_block<Inputs>(panel_at(job, rows[stream])[block], job, block, totals[stream]);
    }
  }
  for (size_t stream = 0; stream < Streams; ++stream) {
    for (size_t input = 0; input < Inputs; ++input) {
      for (size_t half = 0; half < kHalves; ++half) {
        store_below(job.out + input * job.out_stride, rows[stream] + half * kLanes, job.rows,
                    totals[stream][input][half]);
      }
    }
  }
}

/// One core reads several distant streams faster than one. What does not divide into Streams takes fewer.
template <size_t Inputs, size_t Streams = 4>
void multiply_few(const Matmul& job, size_t first_row = 0) {
  const size_t stream_rows = ceil_div(job.rows - first_row, kPanelRows) / Streams * kPanelRows;
  for (size_t row = first_row; row < first_row + stream_rows; row += kPanelRows) {
    std::array<size_t, Streams> rows{};
    for (size_t stream = 0; stream < Streams; ++stream) rows[stream] = stream * stream_rows + row;
    multiply_direct<Inputs>(job, rows);
  }
  first_row += Streams * stream_rows;
  if constexpr (Streams > 1) {
    if (first_row < job.rows) multiply_few<Inputs, Streams / 2>(job, first_row);
  }
}

void widen(const Q8PanelBlock& block, WideBlock& wide) {
  for (size_t half = 0; half < kHalves; ++half) {
    __m256i self_products = _mm256_setzero_si256();
    unrolled<kQ8Quads>([&](auto quad) {
      const WeightPairs pairs = load_pairs(block, quad, half);
      wide.quads[quad][half].even = pairs.even;
      wide.quads[quad][half].odd = pairs.odd;
      add_products(self_products, pairs.even, pairs.odd);
    });
    wide.self_products[half] = self_products;
    wide.scales[half] = load_floats(&block.scales[half * kLanes]);
  }
}

/// Fetches the next weights a few lines at a time, so that memory works while the multiplier does.
struct Lookahead {
  const char* next;
  size_t lines_per_turn;

  void take_turn() {
    for (size_t line = 0; line < lines_per_turn; ++line, next += kCacheLineBytes)
      __builtin_prefetch(next, 0, 2);
  }
};

/// Adds the products of `blocks` to the outputs of one panel and Inputs inputs.
template <size_t Inputs>
[[gnu::flatten, gnu::noinline]] void add_winograd_tile(const Matmul& job, const WideBlock* wide, Range blocks,
                                                       size_t row, size_t first_input, Lookahead& lookahead) {
  const InputBlock* inputs[Inputs];
  __m256 totals[Inputs][kHalves];
  unrolled<Inputs>([&](auto input) {
    inputs[input] = input_at(job, first_input + input);
    const float* out = job.out + (first_input + input) * job.out_stride;
    unrolled<kHalves>([&](auto half) {
      totals[input][half] =
          blocks.begin == 0 ? _mm256_setzero_ps() : load_below(out, row + half * kLanes, job.rows);
    });
  });
  for (size_t block = blocks.begin; block < blocks.end; ++block, ++wide) {
    lookahead.take_turn();
    asm volatile("" : "+m"(totals));  // Keeps them out of the registers, which are all needed.
    __m256i dots[Inputs][kHalves];
    unrolled<Inputs>([&](auto input) {
      const __m256i start = _mm256_set1_epi32(inputs[input][block].winograd_start);
      unrolled<kHalves>(
          [&](auto half) { dots[input][half] = _mm256_sub_epi32(start, wide->self_products[half]); });
    });
    unrolled<kQ8Quads>([&](auto quad) {
      const WeightPairs weights[kHalves] = {in_registers(wide->quads[quad][0]),
                                            in_registers(wide->quads[quad][1])};
      unrolled<Inputs>([&](auto input) {
        const __m256i even = _mm256_set1_epi32(inputs[input][block].quads[quad].even);
        const __m256i odd = _mm256_set1_epi32(inputs[input][block].quads[quad].odd);
        unrolled<kHalves>([&](auto half) {
          add_products(dots[input][half], _mm256_add_epi16(weights[half].even, odd),
                       _mm256_add_epi16(weights[half].odd, even));
        });
      });
    });
    unrolled<Inputs>([&](auto input) {
      unrolled<kHalves>([&](auto half) {
        totals[input][half] =
            add_block(totals[input][half], dots[input][half], wide->scales[half], inputs[input][block].scale);
      });
    });
  }
  unrolled<Inputs>([&](auto input) {
    float* out = job.out + (first_input + input) * job.out_stride;
    unrolled<kHalves>(
        [&](auto half) { store_below(out, row + half * kLanes, job.rows, totals[input][half]); });
  });
}

void multiply_many(const Matmul& job) {
  const size_t block_count = job.depth / kQ8BlockValues;
  const size_t tiles = ceil_div(job.inputs.size(), kTileInputs);
  WideBlock wide[kWideBlocks];
  for (size_t first_block = 0; first_block < block_count; first_block += kWideBlocks) {
    const Range blocks{first_block, std::min(first_block + kWideBlocks, block_count)};
    for (size_t row = 0; row < job.rows; row += kPanelRows) {
      for (size_t i = 0; i < blocks.size(); ++i) widen(panel_at(job, row)[blocks.begin + i], wide[i]);
      const Q8PanelBlock* next = row + kPanelRows < job.rows ? panel_at(job, row + kPanelRows) + blocks.begin
                                 : blocks.end < block_count  ? panel_at(job, 0) + blocks.end
                                                             : panel_at(job, row + kPanelRows);
      Lookahead lookahead{reinterpret_cast<const char*>(next),
                          ceil_div(sizeof(Q8PanelBlock), kCacheLineBytes * tiles)};
      for (size_t tile = 0; tile < tiles; ++tile) {
        const Range inputs = even_share(job.inputs.size(), tiles, tile);
        with_constant<kTileInputs>(inputs.size(), [&](auto count) {
          add_winograd_tile<count>(job, wide, blocks, row, inputs.begin, lookahead);
        });
      }
    }
  }
}

}  // namespace

constinit const Encoder kQ8Encoder{kQ8BlockValues, sizeof(InputBlock), encode};

void multiply_q8(const Matmul& job) noexcept {
  if (job.inputs.size() > kMostDirectInputs) {
    multiply_many(job);
  } else {
    with_constant<kMostDirectInputs>(job.inputs.size(), [&](auto count) { multiply_few<count>(job); });
  }
}

}  // namespace numoe::kernels::avx2
