#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/forecast/forecast.h"

namespace numoe::engine {

/// What the user has settled. The planner chooses the rest.
struct Wishes {
  std::optional<bool> attention_on_coordinator = {};
  std::optional<bool> whole_experts = {};
  std::optional<bool> split_by_layer = {};
  std::vector<double> proportions = {};  ///< One for each rank, or none.
  size_t least_context = SIZE_MAX;       ///< A lack of memory may shorten the context down to this.
};

struct Proposal {
  control::Load load;
  Forecast forecast;
  std::string shortage = {};  ///< What does not fit into memory, with the numbers, or empty.
};

/// Every placement that the wishes allow, with the one to take first: the fastest that fits, unless the usual
/// one is nearly as fast. Shares follow the ranks' speeds, as far as its memory lets them.
std::vector<Proposal> propose(const ModelFiles& files, const control::Load& load, const Hardware& hardware,
                              const Wishes& wishes);

}  // namespace numoe::engine
