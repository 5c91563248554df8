#pragma once

#include "engine/load/keys.h"
#include "engine/load/weights.h"
#include "engine/pass.h"

namespace numoe::engine {

enum class Score { kSoftmax, kSigmoid };

struct RouterConfig {
  size_t width;
  size_t experts;
  size_t active;
  Score score = Score::kSoftmax;
  bool normalize = true;
  float scale = 1;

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

  Router(const Weights& weights, const RouterConfig& config);

  /// Returns `active` choices for each token, the best first. Afterwards every rank has them and the input.
  [[nodiscard]] std::span<const Choice> route(const Pass& pass, Rows input) const;

 private:
  void choose(std::span<float> scores, std::span<Choice> choices) const;

  RouterConfig config_;
  Shares score_rows_;
  Shares whole_scores_;
  Shares on_coordinator_;
  Shares on_followers_;
  Matrix matrix_;
  std::span<const float> selection_bias_;
  Rows scores_;
  std::span<Choice> choices_;
};

}  // namespace numoe::engine
