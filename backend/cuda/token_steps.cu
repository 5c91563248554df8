// A block takes one token through all steps.

#include "backend/cuda/token_steps.h"

#include "backend/cuda/head_steps.h"
#include "backend/cuda/row_steps.h"
#include "backend/cuda/stream_steps.h"

namespace numoe::backend::cuda {
namespace {

__device__ void transform_heads(const HeadTransform& step, const Place* places) {
  const Team team{step.heads == 1 ? kStepThreads : kWarp};
  for (size_t head = threadIdx.x / team.size; head < step.heads; head += kStepThreads / team.size) {
    float* out = step.out.row(blockIdx.x) + head * step.out_period;
    normalize(step.norm, step.in.row(blockIdx.x) + head * step.in_period, out, step.size, team);
    team.meet();
    apply_rope(step.rope, out, team);
    if (step.cache.data == nullptr) continue;
    team.meet();
    const Place& place = places[blockIdx.x];
    store(step.cache, out, place.row(step.cache, head, place.position), team);
  }
}

/// std::visit would need pointers to functions, and exceptions.
template <typename... Kinds>
__device__ void run_other_step(const std::variant<HeadTransform, Kinds...>& step) {
  ((std::holds_alternative<Kinds>(step) ? run_step(*std::get_if<Kinds>(&step)) : void()), ...);
}

/// Fetches what a step needs beside its inputs. Each of these would else be a wait for memory in turn.
__device__ void prepare(const HeadTransform& step, const Place* places) {
  const unsigned line = threadIdx.x % kWarp;
  if (step.norm.weight != nullptr)
    prefetch_lines(step.norm.weight, step.norm.size * sizeof(float), line, kWarp);
  prefetch_lines(step.rope.rotations + blockIdx.x * step.rope.pairs,
                 step.rope.pairs * sizeof(kernels::Rotation), line, kWarp);
  if (step.cache.data != nullptr)
    prefetch(places[blockIdx.x].row(step.cache, 0, places[blockIdx.x].position));
}

__global__ void __launch_bounds__(kStepThreads, 2) run_token_steps(const __grid_constant__ TokenSteps job) {
  if (const unsigned warp = threadIdx.x / kWarp; warp < job.count) {
    if (const auto* transform = std::get_if<HeadTransform>(&job.steps[warp])) prepare(*transform, job.places);
  }
  wait_for_inputs();
  for (size_t index = 0; index < job.count; ++index) {
    if (const auto* transform = std::get_if<HeadTransform>(&job.steps[index]))
      transform_heads(*transform, job.places);
    else
      run_other_step(job.steps[index]);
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

}  // namespace numoe::backend::cuda
