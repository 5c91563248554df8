#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "kernels/vector_math.h"

namespace numoe::backend {
namespace {

void to_probabilities(const kernels::KernelSet& kernels, const RoutingRule& rule, std::span<float> scores) {
  if (rule.score == RoutingRule::Score::kSigmoid)
    return kernels.activate(kernels::Activation::kSigmoid, scores, nullptr);
  if (rule.score == RoutingRule::Score::kRootOfSoftplus) {
    kernels.activate(kernels::Activation::kSoftplus, scores, nullptr);
    for (float& score : scores) score = std::sqrt(score);
    return;
  }
  kernels::shift(scores, -kernels::largest(scores));
  kernels.activate(kernels::Activation::kExp, scores, nullptr);
  kernels::scale(scores, 1 / kernels::sum(scores));
}

/// A bit for each group that a token may choose from.
uint64_t best_groups(const kernels::KernelSet& kernels, const RoutingRule& rule,
                     std::span<const float> scores) {
  if (rule.active_groups == rule.groups) return UINT64_MAX;
  std::array<float, RoutingRule::kMostGroups> merits{};
  for (size_t group = 0; group < rule.groups; ++group) merits[group] = rule.group_merit(scores.data(), group);
  std::array<uint32_t, RoutingRule::kMostGroups> chosen{};
  kernels.rows.choose_largest({merits.data(), rule.groups}, {chosen.data(), rule.active_groups});
  uint64_t bits = 0;
  for (size_t i = 0; i < rule.active_groups; ++i) bits |= uint64_t{1} << chosen[i];
  return bits;
}

/// An insertion sort of the best so far. Ties go to the lowest index, and NaN still leaves valid experts.
void choose_experts(const kernels::KernelSet& kernels, const RoutingRule& rule, std::span<const float> scores,
                    std::span<ExpertChoice> choices) {
  const uint64_t allowed = best_groups(kernels, rule, scores);
  const size_t size = rule.experts / rule.groups;
  size_t seen = 0;
  for (size_t group = 0; group < rule.groups; ++group) {
    if ((allowed >> group & 1U) == 0) continue;
    for (size_t expert = group * size; expert < (group + 1) * size; ++expert) {
      const ExpertChoice candidate{static_cast<uint32_t>(expert), rule.merit(scores.data(), expert)};
      size_t place = std::min(seen++, choices.size());
      for (; place > 0 && candidate.weight > choices[place - 1].weight; --place) {
        if (place < choices.size()) choices[place] = choices[place - 1];
      }
      if (place < choices.size()) choices[place] = candidate;
    }
  }
}

}  // namespace

void CpuBackend::route(const Routing& routing) {
  constexpr size_t kValuesPerScore = 8;
  const RoutingRule& rule = routing.rule;
  if (routing.scores.count * rule.active < routing.choices.size())
    std::ranges::fill(routing.choices, ExpertChoice{});
  threads_.for_each(routing.scores.count, rule.experts * kValuesPerScore, [&](size_t row) {
    const size_t first = (routing.tokens != nullptr ? routing.tokens[row] : row) * rule.active;
    const std::span<ExpertChoice> own = routing.choices.subspan(first, rule.active);
    const std::span<float> scores = routing.scores[row];
    to_probabilities(kernels_, rule, scores);
    if (routing.fixed == nullptr) {
      choose_experts(kernels_, rule, scores, own);
    } else {
      for (size_t place = 0; place < own.size(); ++place) own[place].expert = routing.fixed[first + place];
    }
    const float factor = rule.weight_factor(scores.data(), own.data(), kernels::all_finite(scores));
    for (auto& [expert, weight] : own) weight = scores[expert] * factor;
  });
}

}  // namespace numoe::backend
