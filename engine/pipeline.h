#pragma once

#include "base/range.h"
#include "comm/control.pb.h"

namespace numoe::engine {

/// How many of a prompt's tokens go into each step. Hosts that are split by layer work on successive steps at
/// once, so each should get several.
inline size_t prompt_step_tokens(const control::Load& load, size_t prompt_tokens) {
  constexpr size_t kStepsPerTeam = 4;
  const size_t pipelined = std::max<size_t>(
      load.least_pipelined_tokens(), ceil_div(prompt_tokens, kStepsPerTeam * std::max(load.teams(), 1U)));
  return std::min<size_t>({prompt_tokens, load.max_step_tokens(), load.teams() > 1 ? pipelined : SIZE_MAX});
}

}  // namespace numoe::engine
