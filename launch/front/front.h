#pragma once

#include "engine/rank/rank.h"
#include "launch/options/options.h"

namespace numoe::launch {

/// `serve` for several models or replicas: one address in front of a child server for each. It computes
/// nothing itself, and returns only by an Error.
void run_front(const Options& given, engine::Rank& ranks);

}  // namespace numoe::launch
