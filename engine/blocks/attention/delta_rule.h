#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "engine/blocks/block.h"

namespace numoe::engine {

/// What DeltaNet and Kimi delta attention each read from a file in their own way.
struct DeltaRuleParts {
  /// For each projection of the channels, and of the rates, its rows for one head.
  std::vector<size_t> channel_rows;
  std::vector<size_t> rate_rows;
  /// The taps of a head's channel, the earliest first.
  std::function<const float*(size_t head, size_t channel)> taps_of;
  /// The scale and the bias of one of a head's decays.
  std::function<std::pair<float, float>(size_t head, size_t decay)> decay_of;
};

/// With caches and buffers for this rank's `heads`. The caller gives it `out` in each step.
backend::DeltaRule load_delta_rule(const Weights& weights, const backend::DeltaShape& shape,
                                   const Shares& heads, const DeltaRuleParts& parts, float norm_epsilon);

}  // namespace numoe::engine
