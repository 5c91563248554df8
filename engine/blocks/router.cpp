#include "engine/blocks/router.h"

#include <fmt/format.h>

#include "kernels/vector_math.h"

namespace numoe::engine {

RouterConfig RouterConfig::read_softmax(const Keys& keys) {
  const RouterConfig config{keys.size("embedding_length"), keys.size("expert_count"),
                            keys.size("expert_used_count")};
  if (config.active > config.experts) {
    keys.reject("expert_used_count",
                fmt::format("is {}, but there are only {} experts", config.active, config.experts));
  }
  if (const size_t groups = keys.count("expert_group_count"); groups > 1) {
    keys.reject("expert_group_count", fmt::format("is {}, and numoe does not route by groups", groups));
  }
  return config;
}

RouterConfig RouterConfig::read(const Keys& keys, Score usual_score) {
  RouterConfig config = read_softmax(keys);
  const size_t function = keys.count("expert_gating_func");
  if (function > 2)
    keys.reject("expert_gating_func", fmt::format("is {}, neither softmax (1) nor sigmoid (2)", function));
  config.score = std::array{usual_score, Score::kSoftmax, Score::kSigmoid}[function];
  config.normalize = keys.flag("expert_weights_norm", false);
  config.scale = keys.factor("expert_weights_scale", 1.0F);
  return config;
}

Router::Router(const Weights& weights, const RouterConfig& config)
    : config_(config),
      score_rows_(weights.plan().rows_over_leads(config.experts)),
      whole_scores_(weights.plan().whole_on_leads(config.experts)),
      on_coordinator_(weights.plan().whole_on_coordinator(1)),
      on_followers_(weights.plan().whole_on_followers(1)),
      matrix_(weights.matrix({"ffn_gate_inp", config.width, config.experts}, score_rows_)),
      selection_bias_(weights.bias("exp_probs_b", config.experts)),
      scores_(weights.workspace().rows("router.scores", config.experts)),
      choices_(weights.workspace().array<Choice>("router.choices", scores_.count * config.active)) {}

std::span<const Router::Choice> Router::route(const Pass& pass, Rows input) const {
  const size_t active = config_.active;
  const Rows scores = scores_.first(input.count);
  const std::span<Choice> choices = choices_.first(input.count * active);
  pass.multiply({{&matrix_, input, scores}});
  pass.exchange({scores.by_columns(score_rows_, whole_scores_)});
  if (pass.is_lead) {
    constexpr size_t kValuesPerScore = 16;
    pass.pool.for_each(input.count, config_.experts * kValuesPerScore,
                       [&](size_t token) { choose(scores[token], choices.subspan(token * active, active)); });
  }
  pass.exchange({{input.data, input.count, input.stride * sizeof(float), input[0].size_bytes(),
                  on_coordinator_, on_followers_},
                 {choices.data(), 1, 0, choices.size_bytes(), on_coordinator_, on_followers_}});
  return choices;
}

void Router::choose(std::span<float> scores, std::span<Choice> choices) const {
  if (config_.score == Score::kSoftmax) {
    kernels::softmax(scores);
  } else {
    for (float& score : scores) score = kernels::sigmoid(score);
  }

  // An insertion sort of the best so far. Ties go to the lowest index, and NaN still leaves valid experts.
  const auto merit = [&](size_t expert) {
    return scores[expert] + (selection_bias_.empty() ? 0 : selection_bias_[expert]);
  };
  for (uint32_t expert = 0; expert < scores.size(); ++expert) {
    size_t place = std::min<size_t>(expert, choices.size());
    for (; place > 0 && merit(expert) > merit(choices[place - 1].expert); --place) {
      if (place < choices.size()) choices[place] = choices[place - 1];
    }
    if (place < choices.size()) choices[place] = {expert, scores[expert]};
  }

  float sum = 1e-20F;
  for (const Choice& choice : choices) sum += choice.weight;
  // A broken router must show in the logits, even if its NaN was not chosen.
  const float factor = !kernels::all_finite(scores) ? std::numeric_limits<float>::quiet_NaN()
                       : config_.normalize          ? config_.scale / sum
                                                    : config_.scale;
  for (Choice& choice : choices) choice.weight *= factor;
}

}  // namespace numoe::engine
