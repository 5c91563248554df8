#pragma once

// The choice of experts, with the arithmetic on a token that all back ends share.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "backend/tensors.h"
#include "kernels/kernel_set.h"

namespace numoe::backend {

struct ExpertChoice {
  uint32_t expert;
  float weight;
};

/// How a router chooses a token's experts from their scores.
struct RoutingRule {
  static constexpr size_t kMostGroups = 64;
  enum class Score { kSoftmax, kSigmoid, kRootOfSoftplus };

  size_t experts;
  size_t active;
  Score score = Score::kSoftmax;
  bool normalize = true;
  float scale = 1;
  size_t groups = 1;  ///< Of neighbouring experts. A token chooses only within its `active_groups` best.
  size_t active_groups = 1;
  const float* selection_bias = nullptr;  ///< Counts for the choice, but not for the weights.

  [[nodiscard]] constexpr float merit(const float* scores, size_t expert) const {
    return scores[expert] + (selection_bias != nullptr ? selection_bias[expert] : 0);
  }
  /// That of its best two experts together.
  [[nodiscard]] constexpr float group_merit(const float* scores, size_t group) const {
    const size_t size = experts / groups;
    float best = -INFINITY;
    float second = -INFINITY;
    for (size_t expert = group * size; expert < (group + 1) * size; ++expert) {
      second = std::max(second, std::min(best, merit(scores, expert)));
      best = std::max(best, merit(scores, expert));
    }
    return best + second;
  }
  /// What turns the scores of a token's choices into their weights. A broken router must show in the logits,
  /// even if its NaN was not chosen.
  [[nodiscard]] constexpr float weight_factor(const float* scores, const ExpertChoice* choices,
                                              bool are_finite) const {
    float sum = 1e-20F;
    for (size_t place = 0; place < active; ++place) sum += scores[choices[place].expert];
    return !are_finite ? NAN : normalize ? scale / sum : scale;
  }
};

/// Top-k routing: `active` choices for each token, the best first. It overwrites the scores.
struct Routing {
  RoutingRule rule;
  size_t layer;
  Rows scores;
  /// If set, row i of the scores is that of `tokens[i]`, and other tokens get expert 0. A card has them all.
  const uint32_t* tokens;
  /// Hash routing gives each token's experts, in the host's memory, which the scores then only weigh.
  const uint32_t* fixed;
  std::span<ExpertChoice> choices;  ///< In the host's memory.
  ExpertChoice* on_card;            ///< A card also keeps them in its own.
};

/// down · glu(gate · x, up · x).
struct Expert {
  Matrix gate;
  Matrix up;
  Matrix down;
};

/// The weighted sum of each token's chosen experts, where only the card knows the choices.
struct RoutedFfn {
  const Expert& any;  ///< For the sizes and types, which all share.
  const Expert* experts;
  const ExpertChoice* choices;
  kernels::Glu glu;
  Rows input;
  // A row for each choice.
  Rows hidden;
  Rows outputs;
  Rows sum;
};

}  // namespace numoe::backend
