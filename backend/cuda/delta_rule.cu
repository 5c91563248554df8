// The gated delta rule in three launches: the convolution, the recurrence, and the norm with the gate. An
// *entry* is an index into the batch's unsettled positions.

#include "backend/cuda/head_steps.h"
#include "backend/cuda/sequence_kernels.h"
#include "backend/token_math.h"

namespace numoe::backend::cuda {
namespace {

using kernels::Activation;

constexpr unsigned kDeltaThreads = 128;
static_assert(kernels::kDeltaColumns == kWarp, "a lane takes one column of a strip");

struct DeltaJob {
  DeltaRule rule;
  StepTables tables;
  size_t entries;

  [[nodiscard]] __device__ float* row(const Batch::Run& run, size_t head, size_t position) const {
    return rule.convolved_row(head, run.first_unsettled + position - run.settling.begin, entries);
  }
};

/// Rate `index` of a head: a strength, or a decay.
__device__ float rate_of(const DeltaRule& rule, size_t head, size_t index, float projected) {
  if (index < rule.group) return activated(Activation::kSigmoid, projected);
  const size_t decay = head * rule.head_decays() + index - rule.group;
  const float biased = projected + rule.decay_biases[decay];
  const float scale = rule.decay_scales[decay];
  return kernels::exponential(rule.least_log_decay == 0
                                  ? activated(Activation::kSoftplus, biased) * scale
                                  : activated(Activation::kSigmoid, biased * -scale) * rule.least_log_decay);
}

/// A block takes one head of one entry.
__global__ void __launch_bounds__(kDeltaThreads, 4) convolve_heads(const __grid_constant__ DeltaJob job) {
  const DeltaRule& rule = job.rule;
  const size_t head = blockIdx.y;
  const Batch::Run* run = job.tables.runs;
  while (blockIdx.x >= run->first_unsettled + run->positions.end - run->settling.begin) ++run;
  const size_t position = run->settling.begin + blockIdx.x - run->first_unsettled;
  float* row = job.row(*run, head, position);
  wait_for_inputs();

  size_t first = 0;
  for (const History& part : rule.channels) {
    for (size_t i = threadIdx.x; i < part.earlier.width; i += kDeltaThreads) {
      float sum = 0;
      for (size_t age = 0; age < std::min(rule.taps, position + 1); ++age)
        sum += rule.tap(head, age)[first + i] * part.at(*run, head, position - age)[i];
      row[first + i] = activated(Activation::kSilu, sum);
    }
    first += part.earlier.width;
  }
  for (const History& part : rule.rates) {
    for (size_t i = threadIdx.x; i < part.earlier.width; i += kDeltaThreads)
      row[first + i] =
          rate_of(rule, head, first + i - rule.head_channels(), part.at(*run, head, position)[i]);
    first += part.earlier.width;
  }
  __syncthreads();

  // The first warp scales the query to its length, and the second the key.
  const unsigned warp = threadIdx.x / kWarp;
  if (warp >= 2) return;
  float* values = row + warp * rule.key_size;
  const float length = warp == 0 ? 1 / sqrtf(static_cast<float>(rule.key_size)) : 1;
  const float factor = length / sqrtf(warp_dot(values, values, rule.key_size) + DeltaRule::kEpsilon);
  for (size_t i = threadIdx.x % kWarp; i < rule.key_size; i += kWarp) values[i] *= factor;
}

/// One token of kernels::DeltaStep on one column of a strip. Returns the answer.
__device__ float update_column(const DeltaRule& rule, const float* row, size_t member, float value,
                               float* state) {
  const size_t size = rule.key_size;
  const float* key = row + size;
  const float* rates = row + rule.head_channels();
  const float decay = rule.decays_by_key ? 1 : rates[rule.group + member];
  const auto row_decay = [&](size_t i) { return rule.decays_by_key ? rates[rule.group + i] : 1; };
  float recalled = 0;
#pragma unroll 16
  for (size_t i = 0; i < size; ++i) recalled = fmaf(state[i * kWarp], key[i] * row_decay(i), recalled);
  const float delta = (value - recalled * decay) * rates[member];
  float answer = 0;
#pragma unroll 16
  for (size_t i = 0; i < size; ++i) {
    state[i * kWarp] = fmaf(key[i], delta, state[i * kWarp] * (decay * row_decay(i)));
    answer = fmaf(state[i * kWarp], row[i], answer);
  }
  return answer;
}

/// A warp takes one strip of a value head through one run. It works on a copy of the state, which it stores
/// after the last position that settles.
__global__ void __launch_bounds__(kWarp, 4) recur_strips(const __grid_constant__ DeltaJob job) {
  __shared__ float strip[DeltaShape::kMostKeysOnCard * kWarp];
  const DeltaRule& rule = job.rule;
  const Batch::Run& run = job.tables.runs[blockIdx.z];
  const size_t member = blockIdx.y % rule.group;
  const size_t column = blockIdx.x * kWarp + threadIdx.x;
  float* stored =
      reinterpret_cast<float*>(rule.states.row(run.sequence, blockIdx.y, 0)) + blockIdx.x * rule.strip_size();
  const auto recur = [&](Range positions) {
    for (size_t position = positions.begin; position < positions.end && column < rule.value_size;
         ++position) {
      float* row = job.row(run, blockIdx.y / rule.group, position);
      float& value = row[2 * rule.key_size + member * rule.value_size + column];
      value = update_column(rule, row, member, value, strip + threadIdx.x);
    }
  };
  wait_for_inputs();
  for (size_t i = threadIdx.x; i < rule.strip_size(); i += kWarp)
    strip[i] = run.settling.begin != 0 ? stored[i] : 0;
  recur(run.settling);
  for (size_t i = threadIdx.x; i < rule.strip_size(); i += kWarp) stored[i] = strip[i];
  recur({run.settling.end, run.positions.end});
}

/// A block takes one head of one token, with a warp for each value head.
__global__ void __launch_bounds__(kDeltaThreads, 4) finish_heads(const __grid_constant__ DeltaJob job) {
  const DeltaRule& rule = job.rule;
  const Place& place = job.tables.places[blockIdx.x];
  const size_t head = blockIdx.y;
  const size_t size = rule.value_size;
  wait_for_inputs();
  for (size_t member = threadIdx.x / kWarp; member < rule.group; member += kDeltaThreads / kWarp) {
    const float* answers = job.row(*place.run, head, place.position) + 2 * rule.key_size + member * size;
    const float* gates = rule.gates.row(blockIdx.x) + (head * rule.group + member) * size;
    const float factor = inverse_rms(warp_mean_square(answers, size), rule.norm.epsilon);
    for (size_t i = threadIdx.x % kWarp; i < size; i += kWarp)
      rule.result(blockIdx.x, head, member)[i] =
          activated(rule.gate_activation, gates[i]) * (answers[i] * factor * rule.norm.weight[i]);
  }
  for (const History& part : rule.channels) keep(part, place, head, {kDeltaThreads});
  for (const History& part : rule.rates) keep(part, place, head, {kDeltaThreads});
}

}  // namespace

void launch_delta_rule(const StepContext& step, const DeltaRule& rule) {
  const DeltaJob job{rule, step.tables, step.batch.unsettled.size()};
  const size_t heads = rule.heads.size();
  step.queue.launch(convolve_heads, {job.entries, heads, 1, kDeltaThreads}, job);
  step.queue.launch(recur_strips, {rule.strips(), heads * rule.group, step.batch.runs.size(), kWarp}, job);
  step.queue.launch(finish_heads, {step.batch.tokens.size(), heads, 1, kDeltaThreads}, job);
}

}  // namespace numoe::backend::cuda
