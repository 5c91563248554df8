#include "engine/blocks/ffn/router.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <random>

#include "kernels/vector_math.h"

namespace numoe::engine {
namespace {

constexpr size_t kMostGroups = 64;

RouterConfig read_sizes(const Keys& keys) {
  const RouterConfig config{keys.size("embedding_length"), keys.size("expert_count"),
                            keys.size("expert_used_count")};
  if (config.active > config.experts) {
    keys.reject("expert_used_count",
                fmt::format("is {}, but there are only {} experts", config.active, config.experts));
  }
  return config;
}

RouterConfig with_groups(const Keys& keys, RouterConfig config) {
  const size_t groups = keys.count("expert_group_count");
  if (groups <= 1) return config;
  if (config.score == Score::kSoftmax)
    keys.refuse_variant("expert_group_count", "DeepSeek-V2's rule for groups of experts");
  const size_t used = keys.count("expert_group_used_count");
  const size_t size = config.experts / groups;
  if (groups > kMostGroups || config.experts % groups != 0 || size < 2 || used > groups ||
      used * size < config.active) {
    keys.reject(
        "expert_group_count",
        fmt::format("is {} with an expert_group_used_count of {}, which cannot route to {} of {} experts",
                    groups, used, config.active, config.experts));
  }
  config.groups = groups;
  config.active_groups = used;
  return config;
}

}  // namespace

RouterConfig RouterConfig::read_softmax(const Keys& keys) { return with_groups(keys, read_sizes(keys)); }

RouterConfig RouterConfig::read(const Keys& keys, Score usual_score) {
  RouterConfig config = read_sizes(keys);
  const size_t function = keys.count("expert_gating_func");
  if (function > 2)
    keys.reject("expert_gating_func", fmt::format("is {}, neither softmax (1) nor sigmoid (2)", function));
  config.score = std::array{usual_score, Score::kSoftmax, Score::kSigmoid}[function];
  config.normalize = keys.flag("expert_weights_norm", false);
  config.scale = keys.factor("expert_weights_scale", 1.0F);
  config.needs_shared_expert = keys.count("expert_shared_count") != 0;
  return with_groups(keys, config);
}

Router::Router(const Weights& weights, const RouterConfig& config)
    : config_(config),
      layer_(weights.layer_index()),
      on_coordinator_(weights.on_cpus().plan().whole_on_coordinator(1)),
      on_followers_(weights.on_cpus().plan().whole_on_followers(1)),
      scores_(weights, "ffn_gate_inp", config.width, config.experts),
      selection_bias_(weights.on_cpus().optional_vector("exp_probs_b", config.experts, ".bias")),
      choices_(weights.on_cpus().workspace().array<Choice>(
          "router.choices", weights.workspace().step_tokens() * config.active)) {}

Router::Choices Router::route(const Pass& pass, Rows input, Rows expert_input) const {
  const Choices choices = choose_all(pass, scores_.apply(pass, input));
  share(pass, expert_input);
  return choices;
}

Router::Choices Router::choose_all(const Pass& pass, Rows scores) const {
  const size_t active = config_.active;
  const std::span<Choice> choices = choices_.first(scores.count * active);
  constexpr size_t kValuesPerScore = 8;
  pass.pool.for_each(pass.is_lead ? scores.count : 0, config_.experts * kValuesPerScore, [&](size_t token) {
    to_probabilities(pass, scores[token]);
    choose(scores[token], choices.subspan(token * active, active));
    weigh(scores[token], choices.subspan(token * active, active));
  });
  if (pass.observer != nullptr && pass.is_lead) {
    for (const Choice& choice : choices) pass.observer->count_choice(layer_, choice.expert, config_.experts);
  }
  if (pass.is_rehearsal) draw_at_random(choices);
  return choices;
}

void Router::draw_at_random(std::span<Choice> choices) const {
  std::mt19937 random(layer_);
  std::vector<uint32_t> experts(config_.experts);
  std::iota(experts.begin(), experts.end(), 0);
  for (size_t choice = 0; choice < choices.size(); ++choice) {
    const size_t place = choice % config_.active;
    std::swap(experts[place], experts[place + random() % (experts.size() - place)]);
    choices[choice].expert = experts[place];
  }
}

void Router::share(const Pass& pass, Rows expert_input) const {
  const size_t tokens = expert_input.count;
  pass.exchange(
      {{expert_input.data, tokens, expert_input.stride * sizeof(float), expert_input[0].size_bytes(),
        on_coordinator_, on_followers_},
       {choices_.data(), 1, 0, tokens * config_.active * sizeof(Choice), on_coordinator_, on_followers_}});
}

void Router::to_probabilities(const Pass& pass, std::span<float> scores) const {
  if (config_.score == Score::kSigmoid)
    return pass.kernels.activate(kernels::Activation::kSigmoid, scores, nullptr);
  kernels::shift(scores, -kernels::largest(scores));
  pass.kernels.activate(kernels::Activation::kExp, scores, nullptr);
  kernels::scale(scores, 1 / kernels::sum(scores));
}

/// A group's merit is that of its best two experts together.
uint64_t Router::best_groups(std::span<const float> scores) const {
  if (config_.active_groups == config_.groups) return UINT64_MAX;
  const size_t size = config_.experts / config_.groups;
  std::array<float, kMostGroups> merits{};
  for (size_t group = 0; group < config_.groups; ++group) {
    float best = -INFINITY;
    float second = -INFINITY;
    for (size_t expert = group * size; expert < (group + 1) * size; ++expert) {
      second = std::max(second, std::min(best, merit(scores, expert)));
      best = std::max(best, merit(scores, expert));
    }
    merits[group] = best + second;
  }
  std::array<uint32_t, kMostGroups> chosen{};
  kernels::choose_largest({merits.data(), config_.groups}, {chosen.data(), config_.active_groups});
  uint64_t bits = 0;
  for (size_t i = 0; i < config_.active_groups; ++i) bits |= uint64_t{1} << chosen[i];
  return bits;
}

/// An insertion sort of the best so far. Ties go to the lowest index, and NaN still leaves valid experts.
void Router::choose(std::span<const float> scores, std::span<Choice> choices) const {
  const uint64_t allowed = best_groups(scores);
  const size_t size = config_.experts / config_.groups;
  size_t seen = 0;
  for (size_t group = 0; group < config_.groups; ++group) {
    if ((allowed >> group & 1U) == 0) continue;
    for (size_t expert = group * size; expert < (group + 1) * size; ++expert) {
      const Choice candidate{static_cast<uint32_t>(expert), merit(scores, expert)};
      size_t place = std::min(seen++, choices.size());
      for (; place > 0 && candidate.weight > choices[place - 1].weight; --place) {
        if (place < choices.size()) choices[place] = choices[place - 1];
      }
      if (place < choices.size()) choices[place] = candidate;
    }
  }
}

void Router::weigh(std::span<const float> scores, std::span<Choice> choices) const {
  float sum = 1e-20F;
  for (const Choice& choice : choices) sum += scores[choice.expert];
  // A broken router must show in the logits, even if its NaN was not chosen.
  const float factor = !kernels::all_finite(scores) ? std::numeric_limits<float>::quiet_NaN()
                       : config_.normalize          ? config_.scale / sum
                                                    : config_.scale;
  for (auto& [expert, weight] : choices) weight = scores[expert] * factor;
}

}  // namespace numoe::engine
