#pragma once

#include "engine/blocks/gathered_product.h"
#include "engine/load/keys.h"

namespace numoe::engine {

enum class Score { kSoftmax, kSigmoid };

struct RouterConfig {
  size_t width;
  size_t experts;
  size_t active;
  Score score = Score::kSoftmax;
  bool normalize = true;
  float scale = 1;
  size_t groups = 1;  ///< Of neighbouring experts. A token chooses only within its `active_groups` best.
  size_t active_groups = 1;
  bool needs_shared_expert = false;

  [[nodiscard]] bool has_shared_expert(const Weights& weights) const {
    return needs_shared_expert || weights.has("ffn_down_shexp");
  }

  /// The sizes alone: a softmax whose chosen weights add up to 1.
  static RouterConfig read_softmax(const Keys& keys);
  /// For families whose files also say how experts are scored and weighted.
  static RouterConfig read(const Keys& keys, Score usual_score);
};

/// Chooses each token's experts. Exchanges: the scores; then the input and the choices, if some ranks lack
/// them.
class Router {
 public:
  struct Choice {
    uint32_t expert;
    float weight;
  };
  using Choices = std::span<const Choice>;

  Router(const Weights& weights, const RouterConfig& config);

  /// Returns `active` choices for each token, the best first. Afterwards every rank has them and
  /// `expert_input`.
  [[nodiscard]] Choices route(const Pass& pass, Rows input, Rows expert_input) const;

  // The stages of `route`. If the router is on the GPU, only the first runs there.
  [[nodiscard]] Product scoring(Rows input, Rows scores) const { return {&scores_.matrix(), input, scores}; }
  [[nodiscard]] Choices choose_all(const Pass& pass, Rows scores) const;
  void share(const Pass& pass, Rows expert_input) const;

 private:
  void draw_at_random(std::span<Choice> choices) const;
  void to_probabilities(const Pass& pass, std::span<float> scores) const;
  void choose(std::span<const float> scores, std::span<Choice> choices) const;
  void weigh(std::span<const float> scores, std::span<Choice> choices) const;
  /// A bit for each group that a token may choose from.
  [[nodiscard]] uint64_t best_groups(std::span<const float> scores) const;
  [[nodiscard]] float merit(std::span<const float> scores, size_t expert) const {
    return scores[expert] + (selection_bias_.empty() ? 0 : selection_bias_[expert]);
  }

  RouterConfig config_;
  size_t layer_;
  Shares on_coordinator_;
  Shares on_followers_;
  GatheredProduct scores_;
  std::span<const float> selection_bias_;
  std::span<Choice> choices_;
};

}  // namespace numoe::engine
