#pragma once

// The operations on a residual of several streams, each by a whole block on the row of its token.

#include "backend/cuda/team.h"
#include "backend/token_math.h"

namespace numoe::backend::cuda {

__device__ inline void run_step(const StreamMix& mix) {
  const size_t count = mix.streams.width / mix.out.width;
  const float* streams = mix.streams.row(blockIdx.x);
  for (size_t column = threadIdx.x; column < mix.out.width; column += kStepThreads) {
    float total = 0;
    for (size_t i = 0; i < count; ++i) {
      const float weight =
          mix.weights.width != 0 ? mix.weights.row(blockIdx.x)[i] : 1 / static_cast<float>(count);
      total += weight * streams[i * mix.out.width + column];
    }
    mix.out.row(blockIdx.x)[column] = total;
  }
}

__device__ inline void run_step(const StreamUpdate& update) {
  const size_t count = update.gains.width;
  const size_t mixed = update.mixes.width != 0 ? count : 0;
  const size_t width = update.branch.width;
  const float* mixes = update.mixes.row(blockIdx.x);
  for (size_t column = threadIdx.x; column < width; column += kStepThreads) {
    float* streams = update.streams.row(blockIdx.x) + column;
    const float branch = update.branch.row(blockIdx.x)[column];
    std::array<float, kMostStreams> before;
    for (size_t i = 0; i < count; ++i) before[i] = streams[i * width];
    for (size_t j = 0; j < count; ++j) {
      float total = (mixed != 0 ? mixes[j * count + j] : 1) * before[j] +
                    update.gain_scale * update.gains.row(blockIdx.x)[j] * branch;
      for (size_t i = 0; i < mixed; ++i) {
        if (i != j) total += mixes[i * count + j] * before[i];
      }
      streams[j * width] = total;
    }
  }
}

/// The steps depend on each other, so one warp does them all, with a lane for each row or column of the
/// mixes.
__device__ inline void run_step(const SinkhornWeights& rule) {
  __shared__ float weights[kMostStreams * (2 + kMostStreams)];
  if (threadIdx.x >= kWarp) return;
  const size_t count = rule.weights.width;
  const float factor =
      inverse_rms(warp_mean_square(rule.streams.row(blockIdx.x), rule.streams.width), rule.norm_epsilon);
  for (size_t i = threadIdx.x; i < count; i += kWarp)
    weights[i] = sinkhorn_weight(rule, blockIdx.x, i, factor);
  __syncwarp();
  for (size_t phase = 0; count > rule.count && phase < 2 * rule.rounds; ++phase) {
    if (threadIdx.x < rule.count) balance_line(rule, &weights[2 * rule.count], phase, threadIdx.x);
    __syncwarp();
  }
  for (size_t i = threadIdx.x; i < count; i += kWarp) rule.weights.row(blockIdx.x)[i] = weights[i];
}

__device__ inline void run_step(const SoftmaxWeights& rule) {
  const size_t width = rule.streams.width / rule.weights.width;
  float* weights = rule.weights.row(blockIdx.x);
  for (size_t i = threadIdx.x / kWarp; i < rule.weights.width; i += kStepThreads / kWarp) {
    const float* stream = rule.streams.row(blockIdx.x) + i * width;
    const float score = warp_dot(stream, rule.query, width);
    const float factor = inverse_rms(warp_mean_square(stream, width), rule.norm_epsilon);
    if (threadIdx.x % kWarp == 0) weights[i] = score * factor;
  }
  __syncthreads();
  if (threadIdx.x == 0) take_softmax({weights, rule.weights.width});
}

__device__ inline void run_step(const MatchGate& gate) {
  const size_t width = gate.value.width;
  for (size_t stream = threadIdx.x / kWarp; stream * width < gate.keys.width;
       stream += kStepThreads / kWarp) {
    float* key = gate.keys.row(blockIdx.x) + stream * width;
    const float match = warp_dot(key, gate.queries.row(blockIdx.x) + stream * width, width) /
                        sqrtf(static_cast<float>(width));
    const float root = sqrtf(std::max(fabsf(match), float{MatchGate::kLeastMatch}));
    const float factor = activated(kernels::Activation::kSigmoid, copysignf(root, match));
    for (size_t i = threadIdx.x % kWarp; i < width; i += kWarp)
      key[i] = gate.value.row(blockIdx.x)[i] * factor;
  }
}

}  // namespace numoe::backend::cuda
