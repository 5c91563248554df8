#pragma once

// Sums, activations and gates, each by a whole block on the row of its token.

#include "backend/cuda/team.h"
#include "backend/cuda/token_steps.h"
#include "backend/token_math.h"

namespace numoe::backend::cuda {

__device__ inline void add_scaled(Columns& sum, const Columns& addend, float factor) {
#pragma unroll
  for (size_t i = 0; i < kColumnsAtOnce; ++i) sum[i] += factor * addend[i];
}

__device__ inline void run_step(const Addition& step) {
  const Team block;
  const float gate = step.gates != nullptr ? step.gates[blockIdx.x] : 1;
  block.for_columns(step.sum.width, [&](unsigned first) {
    Columns sum = block.read(step.sum.row(blockIdx.x), first, step.sum.width);
#pragma unroll
    for (float& value : sum) value *= gate;
    add_scaled(sum, block.read(step.addend.row(blockIdx.x), first, step.sum.width), step.factor);
    block.write(sum, step.scale, step.sum.row(blockIdx.x), first, step.sum.width);
  });
}

/// `term_of` may read the host's memory, which no cache holds, so each is fetched once.
template <typename TermOf>
__device__ void add_terms(Rows sums, size_t all, const TermOf& term_of) {
  constexpr size_t kTermsAtOnce = 64;
  __shared__ WeightedSum::Term terms[kTermsAtOnce];
  const Team block;
  float* out = sums.row(blockIdx.x);
  for (size_t done = 0; done < all; done += kTermsAtOnce) {
    const size_t count = std::min(all - done, size_t{kTermsAtOnce});
    if (done != 0) __syncthreads();
    if (threadIdx.x < count) terms[threadIdx.x] = term_of(blockIdx.x * all + done + threadIdx.x);
    __syncthreads();
    block.for_columns(sums.width, [&](unsigned first) {
      Columns sum = done != 0 ? block.read(out, first, sums.width) : Columns{};
#pragma unroll 4
      for (size_t term = 0; term < count; ++term)
        add_scaled(sum, block.read(terms[term].row, first, sums.width), terms[term].weight);
      block.write(sum, 1, out, first, sums.width);
    });
  }
}

__device__ inline void run_step(const WeightedSum& step) {
  add_terms(step.out, step.count, [&](size_t index) { return step.terms[index]; });
}

__device__ inline void run_step(const ChosenSum& step) {
  add_terms(step.out, step.active, [&](size_t index) {
    return WeightedSum::Term{step.outputs.row(index), step.choices[index].weight};
  });
}

__device__ inline void run_step(const Elementwise& step) {
  for (size_t i = threadIdx.x; i < step.out.width; i += kStepThreads) {
    float value = step.in.row(blockIdx.x)[i];
    if (step.activation) value = activated(*step.activation, value);
    if (step.factors != nullptr) value *= step.factors[blockIdx.x * step.factor_stride + i];
    step.out.row(blockIdx.x)[i] = value;
  }
}

__device__ inline void run_step(const TokenGates& step) {
  if (threadIdx.x >= kWarp) return;
  const float score = warp_dot(step.weights, step.in.row(blockIdx.x), step.in.width);
  if (threadIdx.x == 0) step.gates[blockIdx.x] = kernels::sigmoid(score);
}

__device__ inline void run_step(const HeadSquares& step) {
  const size_t size = step.in.width / step.out.width;
  for (size_t head = threadIdx.x / kWarp; head < step.out.width; head += kStepThreads / kWarp) {
    const float mean_square = warp_mean_square(step.in.row(blockIdx.x) + head * size, size);
    if (threadIdx.x % kWarp == 0) step.out.row(blockIdx.x)[head] = mean_square;
  }
}

__device__ inline void run_step(const NormOverHeads& step) {
  const float factor = Team().from_first_warp([&] {
    return inverse_rms(warp_mean(step.mean_squares.row(blockIdx.x), step.mean_squares.width), step.epsilon);
  });
  float* values = step.values.row(blockIdx.x);
  for (size_t i = threadIdx.x; i < step.values.width; i += kStepThreads)
    values[i] = values[i] * factor * step.weight[i];
}

}  // namespace numoe::backend::cuda
