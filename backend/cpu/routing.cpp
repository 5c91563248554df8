#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backend/cpu/cpu_backend.h"
#include "kernels/vector_math.h"

namespace numoe::backend {
namespace {

float merit(const RoutingRule& rule, std::span<const float> scores, size_t expert) {
  return scores[expert] + (rule.selection_bias.empty() ? 0 : rule.selection_bias[expert]);
}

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

/// A bit for each group that a token may choose from. A group's merit is that of its best two experts
/// together.
uint64_t best_groups(const kernels::KernelSet& kernels, const RoutingRule& rule,
                     std::span<const float> scores) {
  if (rule.active_groups == rule.groups) return UINT64_MAX;
  const size_t size = rule.experts / rule.groups;
  std::array<float, RoutingRule::kMostGroups> merits{};
  for (size_t group = 0; group < rule.groups; ++group) {
    float best = -INFINITY;
    float second = -INFINITY;
    for (size_t expert = group * size; expert < (group + 1) * size; ++expert) {
      second = std::max(second, std::min(best, merit(rule, scores, expert)));
      best = std::max(best, merit(rule, scores, expert));
    }
    merits[group] = best + second;
  }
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
      const ExpertChoice candidate{static_cast<uint32_t>(expert), merit(rule, scores, expert)};
      size_t place = std::min(seen++, choices.size());
      for (; place > 0 && candidate.weight > choices[place - 1].weight; --place) {
        if (place < choices.size()) choices[place] = choices[place - 1];
      }
      if (place < choices.size()) choices[place] = candidate;
    }
  }
}

void weigh_experts(const RoutingRule& rule, std::span<const float> scores, std::span<ExpertChoice> choices) {
  float sum = 1e-20F;
  for (const ExpertChoice& choice : choices) sum += scores[choice.expert];
  // A broken router must show in the logits, even if its NaN was not chosen.
  const float factor = !kernels::all_finite(scores) ? std::numeric_limits<float>::quiet_NaN()
                       : rule.normalize             ? rule.scale / sum
                                                    : rule.scale;
  for (auto& [expert, weight] : choices) weight = scores[expert] * factor;
}

}  // namespace

void CpuBackend::route(const RoutingRule& rule, Rows scores, const uint32_t* tokens,
                       std::span<ExpertChoice> choices, size_t /*layer*/) {
  constexpr size_t kValuesPerScore = 8;
  if (scores.count * rule.active < choices.size()) std::ranges::fill(choices, ExpertChoice{});
  threads_.for_each(scores.count, rule.experts * kValuesPerScore, [&](size_t row) {
    const size_t token = tokens != nullptr ? tokens[row] : row;
    const std::span<ExpertChoice> own = choices.subspan(token * rule.active, rule.active);
    to_probabilities(kernels_, rule, scores[row]);
    if (rule.fixed_choices.empty()) {
      choose_experts(kernels_, rule, scores[row], own);
    } else {
      // The last layer routes only the tokens that get logits.
      const bool has_all = choices.size() == batch_->tokens.size() * rule.active;
      const size_t id = batch_->tokens[has_all ? token : batch_->outputs[token]].id;
      for (size_t i = 0; i < own.size(); ++i) own[i].expert = rule.fixed_choices[id * rule.active + i];
    }
    weigh_experts(rule, scores[row], own);
  });
}

}  // namespace numoe::backend
