// Norms, RoPE, sums and stores to the cache. A block takes one token through all steps.

#include "gpu/cuda/intrinsics.h"
#include "gpu/cuda/token_steps.h"
#include "kernels/formats/cached_row.h"

namespace numoe::gpu {
namespace {

constexpr unsigned kStepThreads = 512;

/// The threads that share a head: the block if it is the only one, else a warp.
struct Team {
  unsigned size;
  unsigned member = threadIdx.x % size;

  __device__ void meet() const {
    if (size == kWarp)
      __syncwarp();
    else
      __syncthreads();
  }
};

/// Every warp works it out for itself, with the 32 sums of kernels::rms_norm.
__device__ float norm_factor(const Norm& norm, const float* values) {
  __shared__ float all_sums[kStepThreads];
  float sum = 0;
#pragma unroll 16
  for (size_t i = threadIdx.x % kWarp; i < norm.size; i += kWarp) sum += values[i] * values[i];
  all_sums[threadIdx.x] = sum;
  __syncwarp();
  float total = 0;
#pragma unroll
  for (unsigned lane = 0; lane < kWarp; ++lane) total += all_sums[threadIdx.x / kWarp * kWarp + lane];
  const float mean_square = total / static_cast<float>(norm.size);
  return mean_square == INFINITY ? NAN : 1.0F / sqrtf(mean_square + norm.epsilon);
}

__device__ void normalize(const HeadTransform& step, const float* in, float* out, Team team) {
  const float factor = step.norm.size != 0 ? norm_factor(step.norm, in) : 1;
  team.meet();
#pragma unroll 4
  for (size_t i = team.member; i < step.size; i += team.size) {
    const float scaled = i < step.norm.size ? in[i] * factor : in[i];
    out[i] = i < step.norm.size && step.norm.weight != nullptr ? scaled * step.norm.weight[i] : scaled;
  }
}

__device__ void turn(const Turning& turning, float* head, Team team) {
  const bool is_adjacent = turning.pairing == kernels::RopePairing::kAdjacent;
  for (size_t pair = team.member; pair < turning.pairs; pair += team.size) {
    float* first = head + turning.first + (is_adjacent ? 2 * pair : pair);
    kernels::rotate(*first, first[is_adjacent ? 1 : turning.pairs],
                    turning.rotations[blockIdx.x * turning.pairs + pair]);
  }
}

/// The whole warp calls it, with the values of one block.
__device__ void store_q8(float value, kernels::Q8Block& block) {
  int32_t largest_bits = std::bit_cast<int32_t>(value) & INT32_MAX;
  for (int lanes = 1; lanes < int{kWarp}; lanes *= 2)
    largest_bits = std::max(largest_bits, from_partner(largest_bits, lanes));
  const float scale = std::bit_cast<float>(largest_bits) / 127;
  if (threadIdx.x % kWarp == 0) block.scale = kernels::from_float<kernels::F16>(scale);
  block.codes[threadIdx.x % kWarp] = kernels::Q8Block::code_of(value, scale);
}

__device__ void store(const HeadTransform& step, const float* values, std::byte* row, Team team) {
  using kernels::CacheFormat;
  using kernels::from_float;
  for (size_t i = team.member; i < round_up(step.size, kWarp); i += team.size) {
    const float value = i < step.size ? values[i] : 0;
    switch (step.cache.format) {
      case CacheFormat::kF32:
        reinterpret_cast<float*>(row)[i] = value;
        break;
      case CacheFormat::kF16:
        reinterpret_cast<kernels::F16*>(row)[i] = from_float<kernels::F16>(value);
        break;
      case CacheFormat::kBf16:
        reinterpret_cast<kernels::Bf16*>(row)[i] = from_float<kernels::Bf16>(value);
        break;
      case CacheFormat::kQ8:
        store_q8(value, reinterpret_cast<kernels::Q8Block*>(row)[i / kWarp]);
    }
  }
}

__device__ void run_step(const HeadTransform& step, const Place* places) {
  const Team team{step.heads == 1 ? kStepThreads : kWarp};
  for (size_t head = threadIdx.x / team.size; head < step.heads; head += kStepThreads / team.size) {
    float* out = step.out[blockIdx.x] + head * step.out_period;
    normalize(step, step.in[blockIdx.x] + head * step.in_period, out, team);
    team.meet();
    turn(step.turning, out, team);
    if (step.cache.data == nullptr) continue;
    team.meet();
    const Place& place = places[blockIdx.x];
    store(step, out, place.row(step.cache, head, place.position), team);
  }
}

/// A thread reads several values before it writes any, so that their latencies overlap.
constexpr unsigned kColumnsAtOnce = 4;
using Columns = std::array<float, kColumnsAtOnce>;

__device__ Columns read_columns(const float* row, size_t first, size_t width) {
  Columns columns;
#pragma unroll
  for (size_t i = 0; i < kColumnsAtOnce; ++i)
    columns[i] = first + i * kStepThreads < width ? row[first + i * kStepThreads] : 0;
  return columns;
}

__device__ void write_columns(const Columns& columns, float scale, float* row, size_t first, size_t width) {
#pragma unroll
  for (size_t i = 0; i < kColumnsAtOnce; ++i) {
    if (first + i * kStepThreads < width) row[first + i * kStepThreads] = columns[i] * scale;
  }
}

__device__ void add_scaled(Columns& sum, const Columns& addend, float factor) {
#pragma unroll
  for (size_t i = 0; i < kColumnsAtOnce; ++i) sum[i] += factor * addend[i];
}

__device__ void run_step(const Addition& step) {
  for (size_t first = threadIdx.x; first < step.width; first += size_t{kColumnsAtOnce} * kStepThreads) {
    Columns sum = read_columns(step.sum[blockIdx.x], first, step.width);
    add_scaled(sum, read_columns(step.addend[blockIdx.x], first, step.width), step.factor);
    write_columns(sum, step.scale, step.sum[blockIdx.x], first, step.width);
  }
}

__device__ void run_step(const WeightedSum& step) {
  // They are in the host's memory, which no cache holds.
  __shared__ WeightedSum::Term terms[WeightedSum::kMostTerms];
  if (threadIdx.x < step.count) terms[threadIdx.x] = step.terms[blockIdx.x * step.count + threadIdx.x];
  __syncthreads();
  for (size_t first = threadIdx.x; first < step.width; first += size_t{kColumnsAtOnce} * kStepThreads) {
    Columns sum{};
#pragma unroll 4
    for (size_t term = 0; term < step.count; ++term)
      add_scaled(sum, read_columns(terms[term].row, first, step.width), terms[term].weight);
    write_columns(sum, 1, step.out[blockIdx.x], first, step.width);
  }
}

__global__ void __launch_bounds__(kStepThreads) run_token_steps(const __grid_constant__ TokenSteps job) {
  wait_for_inputs();
  for (size_t index = 0; index < job.count; ++index) {
    const TokenSteps::Step* step = &job.steps[index];
    if (const auto* transform = std::get_if<HeadTransform>(step)) run_step(*transform, job.places);
    if (const auto* addition = std::get_if<Addition>(step)) run_step(*addition);
    if (const auto* sum = std::get_if<WeightedSum>(step)) run_step(*sum);
    __syncthreads();
  }
}

}  // namespace

void launch_token_steps(const Queue& queue, const TokenSteps& job) {
  queue.launch(run_token_steps, {job.tokens, 1, 1, kStepThreads}, job);
}

int compiled_generation() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, run_token_steps) == cudaSuccess ? attributes.ptxVersion / 10 : 0;
}

}  // namespace numoe::gpu
