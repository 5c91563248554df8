// Top-k routing, with the bits of the CPUs'. A warp takes a token.

#include "backend/cuda/team.h"
#include "backend/cuda/token_steps.h"
#include "backend/token_math.h"
#include "kernels/row_loops.h"

namespace numoe::backend::cuda {
namespace {

/// Its order is that of the merits, and then has the lowest index first.
struct Candidate {
  int32_t rank;
  unsigned index;

  [[nodiscard]] __device__ bool beats(Candidate other) const {
    return rank != other.rank ? rank > other.rank : index < other.index;
  }
};

/// Gives every lane the `wanted` best of the allowed items, the best first.
template <typename Allows, typename Merit, typename Take>
__device__ void take_best(size_t items, size_t wanted, const Allows& allows, const Merit& merit,
                          const Take& take) {
  Candidate last{};
  for (unsigned place = 0; place < wanted; ++place) {
    Candidate best{INT32_MIN, UINT32_MAX};
#pragma unroll 8
    for (unsigned index = threadIdx.x; index < items; index += kWarp) {
      const Candidate next{kernels::rank_of(merit(index)), index};
      if (allows(index) && (place == 0 || last.beats(next)) && next.beats(best)) best = next;
    }
    for (int lanes = 1; lanes < int{kWarp}; lanes *= 2) {
      const Candidate other{from_partner(best.rank, lanes), from_partner(best.index, lanes)};
      if (other.beats(best)) best = other;
    }
    take(place, best.index);
    last = best;
  }
}

__device__ void take_softmax_of_scores(float* scores, size_t count) {
  int32_t rank = INT32_MIN;
  for (unsigned i = threadIdx.x; i < count; i += kWarp) rank = std::max(rank, kernels::rank_of(scores[i]));
  for (int lanes = 1; lanes < int{kWarp}; lanes *= 2) rank = std::max(rank, from_partner(rank, lanes));
  const auto largest = std::bit_cast<float>(kernels::rank_of(std::bit_cast<float>(rank)));
  for (unsigned i = threadIdx.x; i < count; i += kWarp) scores[i] = kernels::exponential(scores[i] - largest);
  const float factor = 1 / warp_sum(count, [&](unsigned i) { return scores[i]; });
  for (unsigned i = threadIdx.x; i < count; i += kWarp) scores[i] *= factor;
}

/// Returns whether all are finite.
__device__ bool to_probabilities(const RoutingRule& rule, float* scores) {
  if (rule.score == RoutingRule::Score::kSoftmax) take_softmax_of_scores(scores, rule.experts);
  int are_finite = 1;
  for (unsigned i = threadIdx.x; i < rule.experts; i += kWarp) {
    if (rule.score == RoutingRule::Score::kSigmoid) scores[i] = kernels::sigmoid(scores[i]);
    if (rule.score == RoutingRule::Score::kRootOfSoftplus)
      scores[i] = sqrtf(activated(kernels::Activation::kSoftplus, scores[i]));
    if (!(fabsf(scores[i]) < INFINITY)) are_finite = 0;
  }
  for (int lanes = 1; lanes < int{kWarp}; lanes *= 2) are_finite &= from_partner(are_finite, lanes);
  __syncwarp();
  return are_finite != 0;
}

template <typename Take>
__device__ void take_experts(const RoutingRule& rule, const float* scores, const Take& take) {
  const bool has_groups = rule.active_groups != rule.groups;
  const auto size = static_cast<unsigned>(rule.experts / rule.groups);
  uint64_t groups = 0;
  take_best(
      rule.groups, has_groups ? rule.active_groups : 0, [](unsigned /*group*/) { return true; },
      [&](unsigned group) { return rule.group_merit(scores, group); },
      [&](unsigned /*place*/, unsigned group) { groups |= uint64_t{1} << group; });
  take_best(
      rule.experts, rule.active,
      [&](unsigned expert) { return !has_groups || (groups >> expert / size & 1U) != 0; },
      [&](unsigned expert) { return rule.merit(scores, expert); }, take);
}

__global__ void __launch_bounds__(kWarp, 16) route_tokens(const __grid_constant__ Routing job) {
  const RoutingRule& rule = job.rule;
  const size_t first = blockIdx.x * rule.active;
  float* scores = job.scores.row(blockIdx.x);
  ExpertChoice* choices = job.on_card + first;
  wait_for_inputs();
  const bool are_finite = to_probabilities(rule, scores);
  const auto take = [&](unsigned place, unsigned expert) {
    if (place % kWarp == threadIdx.x) choices[place].expert = expert;
  };
  if (job.fixed == nullptr) take_experts(rule, scores, take);
  for (unsigned place = threadIdx.x; job.fixed != nullptr && place < rule.active; place += kWarp)
    take(place, job.fixed[first + place]);
  __syncwarp();
  const float factor = rule.weight_factor(scores, choices, are_finite);
  for (unsigned place = threadIdx.x; place < rule.active; place += kWarp) {
    choices[place].weight = scores[choices[place].expert] * factor;
    job.choices[first + place] = choices[place];
  }
}

}  // namespace

void launch_routing(const Queue& queue, const Routing& routing) {
  queue.launch(route_tokens, {routing.scores.count, 1, 1, kWarp}, routing);
}

}  // namespace numoe::backend::cuda
