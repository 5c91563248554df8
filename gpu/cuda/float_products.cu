// F32, F16 and BF16 weights. Each output is one chain of fused multiply-adds through the depth, as on the
// CPU, which rules out the tensor cores.

#include "gpu/cuda/product_output.h"
#include "kernels/formats/float_panel.h"

namespace numoe::gpu {
namespace {

constexpr unsigned kFloatThreads = 256;

/// Beyond the depth it is 0.
template <typename Element>
__device__ float read_weight(const std::byte* panel, unsigned row, unsigned index, unsigned depth) {
  if (index >= depth) return 0;
  const Element weight =
      reinterpret_cast<const Element*>(panel)[kernels::place_in_panel<Element>(row, index)];
  if constexpr (std::is_same_v<Element, kernels::F16>)
    return half_to_float(weight.bits);
  else
    return kernels::to_float(weight);
}

__device__ float add_four(float4 weights, float4 inputs, float total) {
  total = fmaf(weights.x, inputs.x, total);
  total = fmaf(weights.y, inputs.y, total);
  total = fmaf(weights.z, inputs.z, total);
  return fmaf(weights.w, inputs.w, total);
}

__device__ float4 four_at(const float* values) { return *reinterpret_cast<const float4*>(values); }

/// A block takes a panel. While one thread for each row works through a stretch, all fetch the next.
template <typename Element>
__global__ void __launch_bounds__(kFloatThreads) chain_vectors(const __grid_constant__ ProductJob job) {
  constexpr unsigned kDepth = kFloatThreads;
  constexpr unsigned kStep = kFloatThreads / kPanelRows;
  __shared__ __align__(16) float weights[kPanelRows][kDepth + 4];
  __shared__ __align__(16) float inputs[kDepth];

  const ProductJob::Item& item = job.items[blockIdx.y];
  const std::byte* panel = item.panels + size_t{blockIdx.x} * item.panel_bytes;
  const bool has_rows = blockIdx.x * kPanelRows < item.rows;
  if (has_rows) prefetch_panel(item, panel);
  wait_for_inputs();
  if (!has_rows) return;

  const unsigned row = threadIdx.x % kPanelRows;
  const unsigned offset = threadIdx.x / kPanelRows;
  std::array<float, kDepth / kStep> fetched;
  float input = 0;
  const auto fetch = [&](unsigned first) {
#pragma unroll
    for (unsigned i = 0; i < fetched.size(); ++i)
      fetched[i] = read_weight<Element>(panel, row, first + i * kStep + offset, item.depth);
    input = first + threadIdx.x < item.depth ? item.input[first + threadIdx.x] : 0;
  };

  float total = 0;
  fetch(0);
  for (unsigned first = 0; first < item.depth; first += kDepth) {
    __syncthreads();
#pragma unroll
    for (unsigned i = 0; i < fetched.size(); ++i) weights[row][i * kStep + offset] = fetched[i];
    inputs[threadIdx.x] = input;
    __syncthreads();
    fetch(first + kDepth);
    if (threadIdx.x >= kPanelRows) continue;
#pragma unroll
    for (unsigned i = 0; i < kDepth; i += 4)
      total = add_four(four_at(&weights[row][i]), four_at(&inputs[i]), total);
  }
  if (threadIdx.x < kPanelRows) write_output(job, item, 0, blockIdx.x * kPanelRows + row, total);
}

/// A block takes this many rows and tokens, and a thread four of each, 16 apart.
constexpr unsigned kFloatSide = 64;
constexpr unsigned kFloatStage = 32;
using FloatStage = float[kFloatSide][kFloatStage + 4];

__device__ void add_stage(const FloatStage& weights, const FloatStage& inputs,
                          std::array<float, 16>& totals) {
#pragma unroll
  for (unsigned i = 0; i < kFloatStage; i += 4) {
#pragma unroll
    for (unsigned index = 0; index < totals.size(); ++index) {
      totals[index] = add_four(four_at(&weights[threadIdx.x % 16 + index % 4 * 16][i]),
                               four_at(&inputs[threadIdx.x / 16 + index / 4 * 16][i]), totals[index]);
    }
  }
}

template <typename Element>
__global__ void __launch_bounds__(kFloatThreads) chain_tiles(const __grid_constant__ ProductJob job) {
  __shared__ __align__(16) FloatStage weights;
  __shared__ __align__(16) FloatStage inputs;

  wait_for_inputs();
  const ProductJob::Item& item = job.items[blockIdx.z];
  const unsigned first_token = blockIdx.x * kFloatSide;
  const unsigned first_row = blockIdx.y * kFloatSide;
  if (first_token >= item.tokens || first_row >= item.rows) return;

  constexpr unsigned kSharers = kFloatThreads / kFloatSide;
  const unsigned row = std::min(first_row + threadIdx.x % kFloatSide, item.rows - 1);
  const std::byte* panel = item.panels + size_t{row / kPanelRows} * item.panel_bytes;
  const float* input = item.input + input_row(item, first_token + threadIdx.x / kSharers) * item.input_stride;

  std::array<float, 16> totals{};
  for (unsigned first = 0; first < item.depth; first += kFloatStage) {
    __syncthreads();
#pragma unroll
    for (unsigned i = 0; i < kFloatStage; i += kSharers) {
      const unsigned of_weights = i + threadIdx.x / kFloatSide;
      const unsigned of_inputs = i + threadIdx.x % kSharers;
      weights[threadIdx.x % kFloatSide][of_weights] =
          read_weight<Element>(panel, row % kPanelRows, first + of_weights, item.depth);
      inputs[threadIdx.x / kSharers][of_inputs] =
          first + of_inputs < item.depth ? input[first + of_inputs] : 0;
    }
    __syncthreads();
    add_stage(weights, inputs, totals);
  }
#pragma unroll
  for (unsigned index = 0; index < totals.size(); ++index) {
    write_output(job, item, first_token + threadIdx.x / 16 + index / 4 * 16,
                 first_row + threadIdx.x % 16 + index % 4 * 16, totals[index]);
  }
}

template <typename Use>
void with_element(const kernels::WeightFormat& format, const Use& use) {
  if (&format == &kernels::kF16Format) return use(kernels::F16{});
  if (&format == &kernels::kBf16Format) return use(kernels::Bf16{});
  use(0.0F);
}

}  // namespace

void multiply_float_vectors(const Queue& queue, const ProductJob& job, const kernels::WeightFormat& format) {
  const Grid grid{ceil_div(job.largest(&ProductJob::Item::rows), kPanelRows), job.count, 1, kFloatThreads};
  with_element(format, [&](auto element) { queue.launch(chain_vectors<decltype(element)>, grid, job); });
}

void multiply_float_tiles(const Queue& queue, const ProductJob& job, const kernels::WeightFormat& format) {
  const Grid grid{ceil_div(job.largest(&ProductJob::Item::tokens), kFloatSide),
                  ceil_div(job.largest(&ProductJob::Item::rows), kFloatSide), job.count, kFloatThreads};
  with_element(format, [&](auto element) { queue.launch(chain_tiles<decltype(element)>, grid, job); });
}

}  // namespace numoe::gpu
