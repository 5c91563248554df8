// Quantised weights times many tokens, on the integer tensor cores. The inputs are rounded once. Then a block
// takes a tile of rows and tokens through the depth, a few groups at a time.

#include "gpu/cuda/groups.h"

namespace numoe::gpu {
namespace {

/// Both the rows and the tokens of a tile.
constexpr unsigned kTileSide = 64;
constexpr unsigned kStageGroups = 4;
/// Each fetches one group of weights and one of inputs for a stage.
constexpr unsigned kTileThreads = kTileSide * kStageGroups;
/// A warp takes a panel, and every other *slice* of this many tokens.
constexpr unsigned kSliceTokens = 8;
constexpr unsigned kWarpSlices = kTileSide / kSliceTokens / 2;
constexpr unsigned kRoundingThreads = 256;

template <unsigned Span>
__global__ void __launch_bounds__(kRoundingThreads) round_rows(const __grid_constant__ ProductJob job) {
  wait_for_inputs();
  const ProductJob::Item& item = job.items[blockIdx.y];
  const size_t row = blockIdx.x;
  if (row >= item.rows_to_round) return;
  for (unsigned octet = threadIdx.x; octet / kWarp * kWarp * kOctet < item.depth; octet += blockDim.x) {
    round_inputs<Span>(item.input + row * item.input_stride, item.depth, octet,
                       item.rounded + row * (item.depth / kGroupCodes));
  }
}

/// A lane's four outputs in one slice, in the order of multiply_bytes.
template <unsigned Span, bool HasMinimum>
struct SliceOutputs {
  using Sums = SpanSums<Span, HasMinimum>;

  std::array<Sums, 4> sums{};
  std::array<float, 4> totals{};

  /// Takes the lane's two rows of a group, and the slice's tokens.
  __device__ void add(const Group& upper, const Group& lower, const Group* tokens, bool ends_span) {
    const unsigned lane = threadIdx.x % kWarp;
    const unsigned quad = lane % 4;
    int low[4] = {};
    int high[4] = {};
    // With one scale for the group, its halves need not be kept apart.
    multiply_bytes(upper.quads[quad], lower.quads[quad], tokens[lane / 4].quads[quad], low);
    multiply_bytes(upper.quads[quad + 4], lower.quads[quad + 4], tokens[lane / 4].quads[quad + 4],
                   Span == kGroupCodes ? low : high);
#pragma unroll
    for (unsigned index = 0; index < 4; ++index) {
      const Factors& weights = index < 2 ? upper.factors : lower.factors;
      const Factors& inputs = tokens[2 * quad + index % 2].factors;
      sums[index].add(weights, inputs, low[index], high[index]);
      if (!ends_span) continue;
#pragma unroll
      for (unsigned term = 0; term < Sums::kTerms; ++term) {
        const float2 both = sums[index].term(term, weights, inputs);
        totals[index] = fmaf(both.x, both.y, totals[index]);
      }
      sums[index] = {};
    }
  }
};

template <unsigned Span, bool HasMinimum>
struct WarpOutputs {
  unsigned row = threadIdx.x / kWarp % 4 * kPanelRows + threadIdx.x % kWarp / 4;
  unsigned first_token = threadIdx.x / kWarp / 4 * kSliceTokens;
  std::array<SliceOutputs<Span, HasMinimum>, kWarpSlices> slices{};

  [[nodiscard]] __device__ unsigned token_of(unsigned slice) const {
    return first_token + 2 * kSliceTokens * slice;
  }

  __device__ void add(const Group* weights, const Group* inputs, unsigned tokens, bool ends_span) {
#pragma unroll
    for (unsigned slice = 0; slice < kWarpSlices; ++slice) {
      if (token_of(slice) < tokens)
        slices[slice].add(weights[row], weights[row + 8], inputs + token_of(slice), ends_span);
    }
  }

  __device__ void write(const ProductJob& job, const ProductJob::Item& item) const {
#pragma unroll
    for (unsigned index = 0; index < 4 * kWarpSlices; ++index) {
      write_output(job, item, blockIdx.x * kTileSide + token_of(index / 4) + threadIdx.x % 4 * 2 + index % 2,
                   blockIdx.y * kTileSide + row + index % 4 / 2 * 8, slices[index / 4].totals[index % 4]);
    }
  }
};

template <unsigned Span, bool HasMinimum>
__global__ void __launch_bounds__(kTileThreads) multiply_tiles(const __grid_constant__ ProductJob job) {
  __shared__ uint8_t table[sizeof(Layout::table)];
  __shared__ Group weights[kStageGroups][kTileSide];
  __shared__ Group inputs[kStageGroups][kTileSide];

  wait_for_inputs();
  const ProductJob::Item& item = job.items[blockIdx.z];
  const unsigned first_token = blockIdx.x * kTileSide;
  const unsigned first_row = blockIdx.y * kTileSide;
  if (first_token >= item.tokens || first_row >= item.rows) return;
  copy_table(job.layout, table);

  const unsigned groups = item.depth / kGroupCodes;
  const unsigned row = std::min(first_row + threadIdx.x % kTileSide, item.rows - 1);
  const std::byte* panel = item.panels + size_t{row / kPanelRows} * item.panel_bytes;
  const Group* rounded = item.rounded + input_row(item, first_token + threadIdx.x / kStageGroups) * groups;

  WarpOutputs<Span, HasMinimum> outputs;
  for (unsigned first = 0; first < groups; first += kStageGroups) {
    __syncthreads();
    const Group input = rounded[std::min(first + threadIdx.x % kStageGroups, groups - 1)];
    weights[threadIdx.x / kTileSide][threadIdx.x % kTileSide] = unpack_weights<Span, HasMinimum>(
        job.layout, table, panel, row % kPanelRows, std::min(first + threadIdx.x / kTileSide, groups - 1));
    inputs[threadIdx.x % kStageGroups][threadIdx.x / kStageGroups] = input;
    __syncthreads();
#pragma unroll
    for (unsigned group = 0; group < kStageGroups; ++group) {
      if (first + group >= groups) break;
      const bool ends_span = Span != kLongSpan || (group + 1 == kStageGroups && first % kLongSpanGroups != 0);
      outputs.add(weights[group], inputs[group], item.tokens - first_token, ends_span);
    }
  }
  outputs.write(job, item);
}

}  // namespace

void multiply_quantised_tiles(const Queue& queue, const ProductJob& job) {
  using Item = ProductJob::Item;
  // Tokens vary fastest, so that blocks that read the same weights run together.
  const Grid tiles{ceil_div(job.largest(&Item::tokens), kTileSide),
                   ceil_div(job.largest(&Item::rows), kTileSide), job.count, kTileThreads};
  const Grid rows{job.largest(&Item::rows_to_round), job.count, 1,
                  std::min<size_t>(round_up(job.largest(&Item::depth) / kOctet, kWarp), kRoundingThreads)};
  with_arithmetic(job.layout, [&]<unsigned Span, bool HasMinimum>() {
    queue.launch(round_rows<Span>, rows, job);
    queue.launch(multiply_tiles<Span, HasMinimum>, tiles, job);
  });
}

}  // namespace numoe::gpu
