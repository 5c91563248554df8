// Operations in which a token also reads the few before it. A block takes one token.

#include "backend/cuda/head_steps.h"
#include "backend/cuda/sequence_kernels.h"
#include "backend/token_math.h"

namespace numoe::backend::cuda {
namespace {

constexpr unsigned kHistoryThreads = 256;

template <typename Operation>
struct HistoryJob {
  Operation operation;
  const Place* places;
};

/// The weighted mean of one channel over the group that this token ends.
__device__ float pool_channel(const Pooling& pooling, const Place& last, size_t channel) {
  const Range members = pooling.members(last.position);
  const auto gate_of = [&](size_t member) {
    if (pooling.gates.rows.width == 0) return 0.0F;
    const size_t column = pooling.first_column(last.position, member) + channel;
    return pooling.gates.at(*last.run, 0, member)[column] + pooling.biases_of(member)[column];
  };
  float largest = -INFINITY;
  for (size_t member = members.begin; member < members.end; ++member)
    largest = std::max(largest, gate_of(member));
  float total = 0;
  float sum = 0;
  for (size_t member = members.begin; member < members.end; ++member) {
    const float weight = kernels::exponential(gate_of(member) - largest);
    total += weight;
    sum += weight *
           pooling.values.at(*last.run, 0, member)[pooling.first_column(last.position, member) + channel];
  }
  return sum / total;
}

__global__ void __launch_bounds__(kHistoryThreads, 2)
    pool_groups(const __grid_constant__ HistoryJob<Pooling> job) {
  __shared__ float row[kernels::kMostCachedWidth];
  const Pooling& pooling = job.operation;
  const CacheView& pooled = pooling.pooled;
  const Place& last = job.places[blockIdx.x];
  const Team block{kHistoryThreads};
  wait_for_inputs();
  if ((last.position + 1) % pooled.ratio != 0) return;
  for (size_t i = block.member; i < pooled.width; i += block.size) row[i] = pool_channel(pooling, last, i);
  block.meet();
  normalize(pooling.norm, row, row, pooled.width, block);
  block.meet();
  apply_rope(pooling.rope, row, block);
  block.meet();
  store(pooled, row, last.row(pooled, 0, static_cast<uint32_t>(last.position / pooled.ratio)), block);
}

__global__ void __launch_bounds__(kHistoryThreads, 2)
    convolve_rows(const __grid_constant__ HistoryJob<Convolution> job) {
  const Convolution& convolution = job.operation;
  const Place& place = job.places[blockIdx.x];
  const size_t column = blockIdx.y * kHistoryThreads + threadIdx.x;
  wait_for_inputs();
  if (column >= convolution.out.width) return;
  float sum = 0;
  for (size_t age = 0; age < convolution.taps_at(place.position); ++age)
    sum += convolution.tap(age)[column] *
           convolution.input.at(*place.run, 0, place.position - age * convolution.dilation)[column];
  convolution.out.row(blockIdx.x)[column] = activated(kernels::Activation::kSilu, sum);
}

/// A launch of its own, since it overwrites rows of a ring that other tokens read.
__global__ void __launch_bounds__(kHistoryThreads, 2)
    keep_rows(const __grid_constant__ HistoryJob<Histories> job) {
  wait_for_inputs();
  keep(job.operation.parts[blockIdx.y], job.places[blockIdx.x], 0, {kHistoryThreads});
}

template <typename Operation>
void launch_by_token(const StepContext& step, void (*kernel)(HistoryJob<Operation>),
                     const Operation& operation, size_t parts) {
  step.queue.launch(kernel, {step.batch.tokens.size(), parts, 1, kHistoryThreads},
                    {operation, step.tables.places});
}

void launch_keeping(const StepContext& step, const Histories& histories) {
  launch_by_token(step, keep_rows, histories, histories.count);
}

}  // namespace

void launch_pooling(const StepContext& step, const Pooling& pooling) {
  launch_by_token(step, pool_groups, pooling, 1);
  launch_keeping(step, {{pooling.values, pooling.gates}, pooling.gates.rows.width != 0 ? 2U : 1U});
}

void launch_convolution(const StepContext& step, const Convolution& convolution) {
  launch_by_token(step, convolve_rows, convolution, ceil_div(convolution.out.width, kHistoryThreads));
  launch_keeping(step, {{convolution.input}, 1});
}

}  // namespace numoe::backend::cuda
