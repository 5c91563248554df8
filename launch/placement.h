#pragma once

// From the options to what the planner works with.

#include "engine/forecast/planner.h"
#include "engine/rank.h"
#include "launch/options/options.h"
#include "node/topology.h"

namespace numoe::launch {

struct LoadSizes {
  uint32_t threads;
  uint32_t step_tokens;
  size_t context;
  uint32_t sequences = 1;
  uint32_t outputs_each = 1;       ///< The tokens of a sequence that get logits in a step; 0 is all.
  size_t least_context = context;  ///< A lack of memory may shorten the context down to this.
};

/// The room that an answer of unknown length is worth giving up speed for.
inline constexpr size_t kLeastAnswerTokens = 4096;

/// What a load says of the ranks and their link, with no model.
control::Load outline_ranks(const EngineOptions& options, const LoadSizes& sizes);
void set_link(control::Load& load, const comm::EmulatedLink& link);
/// All of a load for the CPUs but its placement.
control::Load outline_load(const gguf::ModelFile& file, const EngineOptions& options, const LoadSizes& sizes);

/// Frees any model, and asks the ranks what they have. Only the real link between hosts is measured.
engine::Hardware survey_hardware(engine::Rank& ranks, const control::Load& load);
/// The same with measured speeds, which takes a few seconds.
engine::Hardware measure_hardware(engine::Rank& ranks, const gguf::ModelFile& file,
                                  const control::Load& load);

/// Between hosts, `auto` weighs computing against the link, so it matters how fast these ranks really are.
/// Not so for a model that loads faster than that can be measured.
bool choice_needs_pace(const gguf::ModelFile& file, const EngineOptions& options,
                       const engine::Hardware& hardware);
/// Scales all ranks' speeds alike, so that their shares do not follow the noise of a measurement.
engine::Hardware at_pace_of(const engine::Hardware& measured, engine::Hardware hardware);
/// As it behaves with the link of a load emulated.
engine::Hardware with_emulation(engine::Hardware hardware, const control::Load& load);

void warn_of_shortfalls(const engine::Hardware& hardware);

/// See engine::propose. Throws an Error for options that don't suit the hardware.
std::vector<engine::Proposal> propose_placements(const engine::ModelFiles& files, const control::Load& load,
                                                 const engine::Hardware& hardware,
                                                 const EngineOptions& options, size_t least_context);

/// The line for a proposal that does not fit.
std::string describe_shortage(const engine::Proposal& proposal);

// As the options spell them.
inline const char* attention_of(const control::Load& load) {
  if (load.has_gpu()) return "gpu";
  return load.attention_on_coordinator() ? "coordinator" : "sharded";
}
inline const char* experts_of(const control::Load& load) { return load.whole_experts() ? "whole" : "sliced"; }
inline const char* split_mode_of(const control::Load& load) { return load.teams() > 1 ? "layer" : "graph"; }

}  // namespace numoe::launch
