// F32, F16 and BF16 weights. Each output is one chain of fused multiply-adds through the depth, as on the
// CPU, which rules out the tensor cores.

#include "backend/cuda/product_output.h"
#include "kernels/formats/float_panel.h"

namespace numoe::backend::cuda {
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

/// Brings `Depth` weights of a block's `Rows` rows, and as many inputs of its `Tokens` tokens, into shared
/// memory. It fetches the next while they are used.
template <typename Element, unsigned Rows, unsigned Tokens, unsigned Depth>
class Stager {
 public:
  struct Stage {
    alignas(16) float weights[Rows][Depth + 4];
    alignas(16) float inputs[Tokens][Depth + 4];
  };

  __device__ Stager(const ProductJob::Item& item, unsigned first_row, unsigned first_token)
      : depth_(item.depth),
        row_(std::min(first_row + threadIdx.x % Rows, item.rows - 1)),
        panel_(item.panels + size_t{row_ / kPanelRows} * item.panel_bytes),
        input_(item.input + input_row(item, first_token + threadIdx.x / kTokenThreads) * item.input_stride) {}

  template <typename Use>
  __device__ void for_each_stage(Stage& stage, const Use& use) {
    fetch(0);
    for (unsigned first = 0; first < depth_; first += Depth) {
#pragma unroll
      for (unsigned i = 0; i < weights_.size(); ++i)
        stage.weights[threadIdx.x % Rows][index_of_weight(i)] = weights_[i];
#pragma unroll
      for (unsigned i = 0; i < inputs_.size(); ++i)
        stage.inputs[threadIdx.x / kTokenThreads][index_of_input(i)] = inputs_[i];
      __syncthreads();
      fetch(first + Depth);
      use();
      __syncthreads();
    }
  }

 private:
  static constexpr unsigned kRowThreads = kFloatThreads / Rows;
  static constexpr unsigned kTokenThreads = kFloatThreads / Tokens;

  __device__ static unsigned index_of_weight(unsigned i) { return i * kRowThreads + threadIdx.x / Rows; }
  __device__ static unsigned index_of_input(unsigned i) {
    return i * kTokenThreads + threadIdx.x % kTokenThreads;
  }

  __device__ void fetch(unsigned first) {
#pragma unroll
    for (unsigned i = 0; i < weights_.size(); ++i)
      weights_[i] = read_weight<Element>(panel_, row_ % kPanelRows, first + index_of_weight(i), depth_);
#pragma unroll
    for (unsigned i = 0; i < inputs_.size(); ++i)
      inputs_[i] = first + index_of_input(i) < depth_ ? input_[first + index_of_input(i)] : 0;
  }

  unsigned depth_;
  unsigned row_;
  const std::byte* panel_;
  const float* input_;
  std::array<float, Depth / kRowThreads> weights_;
  std::array<float, Depth / kTokenThreads> inputs_;
};

/// A block takes `Rows` rows and `Tokens` tokens, and a thread every sixteenth of each.
template <typename Element, unsigned Rows, unsigned Tokens>
__global__ void __launch_bounds__(kFloatThreads, 2) run_chains(const __grid_constant__ ProductJob job) {
  constexpr unsigned kDepth = Rows == kPanelRows ? kFloatThreads : 32;
  constexpr unsigned kSide = Rows / 16;
  using Feeder = Stager<Element, Rows, Tokens, kDepth>;
  __shared__ typename Feeder::Stage stage;

  const ProductJob::Item item = Tokens == 1 ? item_of(job, blockIdx.z) : job.items[blockIdx.z];
  const unsigned first_token = blockIdx.y * Tokens;
  const unsigned first_row = blockIdx.x * Rows;
  const bool has_work = first_token < item.tokens && first_row < item.rows;
  if (has_work && Tokens == 1) prefetch_panel(item, item.panels + size_t{blockIdx.x} * item.panel_bytes);
  wait_for_inputs();
  if (!has_work) return;

  const auto row_of = [](unsigned index) { return threadIdx.x % 16 + index % kSide * 16; };
  const auto token_of = [](unsigned index) { return threadIdx.x / 16 + index / kSide * 16; };
  std::array<float, size_t{kSide} * kSide> totals{};
  Feeder(item, first_row, first_token).for_each_stage(stage, [&] {
    if (token_of(0) >= Tokens) return;
#pragma unroll
    for (unsigned step = 0; step < kDepth / 4 * totals.size(); ++step) {
      const unsigned index = step % (kSide * kSide);
      const unsigned i = step / (kSide * kSide) * 4;
      totals[index] = add_four(four_at(&stage.weights[row_of(index)][i]),
                               four_at(&stage.inputs[token_of(index)][i]), totals[index]);
    }
  });
#pragma unroll
  for (unsigned index = 0; index < totals.size(); ++index)
    write_output(job, item, first_token + token_of(index), first_row + row_of(index), totals[index]);
}

template <unsigned Rows, unsigned Tokens>
Grid grid_for(const ProductJob& job) {
  return {ceil_div(job.largest(&ProductJob::Item::rows), Rows),
          ceil_div(job.largest(&ProductJob::Item::tokens), Tokens), job.item_count(), kFloatThreads};
}

template <typename Element>
void launch_chains(const Queue& queue, const ProductJob& job) {
  // About the multiprocessors of a large GPU.
  constexpr size_t kEnoughBlocks = 100;
  const Grid large = grid_for<64, 64>(job);
  const size_t tokens = job.largest(&ProductJob::Item::tokens);
  if (tokens == 1) return queue.launch(run_chains<Element, 16, 1>, grid_for<16, 1>(job), job);
  if (tokens > 16 && large.x * large.y * large.z >= kEnoughBlocks)
    return queue.launch(run_chains<Element, 64, 64>, large, job);
  queue.launch(run_chains<Element, 16, 16>, grid_for<16, 16>(job), job);
}

}  // namespace

void multiply_floats(const Queue& queue, const ProductJob& job, const kernels::WeightFormat& format) {
  if (&format == &kernels::kF16Format) return launch_chains<kernels::F16>(queue, job);
  if (&format == &kernels::kBf16Format) return launch_chains<kernels::Bf16>(queue, job);
  launch_chains<float>(queue, job);
}

}  // namespace numoe::backend::cuda
