#pragma once

#include "engine/rank.h"
#include "launch/options.h"

namespace numoe::launch {

// All run on the coordinator. Results go to standard output and the log to standard error.
void execute(const RunOptions& options, engine::Rank& ranks);
void execute(const BenchOptions& options, engine::Rank& ranks);
void execute(const PerplexityOptions& options, engine::Rank& ranks);
void execute(const TokenizeOptions& options);
void execute(const SynthOptions& options);
void execute(const PullOptions& options);

}  // namespace numoe::launch
