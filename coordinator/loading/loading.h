#pragma once

// The load policy: from ModelOptions to the control::Load that the ranks are given.

#include "coordinator/loading/card_rooms.h"
#include "coordinator/model_options.h"
#include "engine/model/gpu_needs.h"
#include "engine/planning/planner.h"

namespace numoe::coordinator {

/// The room that an answer of unknown length is worth giving up speed for.
inline constexpr size_t kLeastAnswerTokens = 4096;

/// The options' context, with a warning if it is longer than the model's own. For 0 it is the model's, as
/// far as RoPE scaling stretches it.
size_t choose_context(const gguf::ModelFile& file, const ModelOptions& options);

/// What a load says of the ranks and their link, with no model.
control::Load outline_ranks(const ModelOptions& options);
/// All of a load for the CPUs but its placement. Throws an Error for options that don't suit the model.
control::Load outline_load(const gguf::ModelFile& file, const ModelOptions& options);

/// Gives a load its drafter, and room for the logits of drafts. Throws an Error if the drafter that the
/// options name does not match the model.
void add_drafter(const gguf::ModelFile& file, const SpeculationOptions& options, control::Load& load);
void log_drafter(const SpeculationOptions& options, const control::Load& load);

/// Settles what the GPU takes of a load. If there is one that can take nothing, a warning says
/// why, and the load stays with the CPUs. No model may be loaded.
void add_gpu(const engine::ModelFiles& files, const ModelOptions& options, const engine::Hardware& hardware,
             control::Load& load, const DescribedCards& described = {});
/// A line for each, with what it holds.
std::vector<std::string> describe_cards(const control::Load& load, const engine::GpuNeeds& needs);

/// See engine::propose. The hardware is `surveyed`, but with the load's emulated link, and calibrated by any
/// `measured` where that matters. Throws an Error for options that don't suit it.
std::vector<engine::Proposal> propose_placements(const engine::ModelFiles& files, control::Load load,
                                                 const ModelOptions& options,
                                                 const engine::Hardware& surveyed,
                                                 const std::optional<engine::Hardware>& measured = {});

/// The line for a proposal that does not fit.
std::string describe_shortage(const engine::Proposal& proposal);

/// Warns, with the forecast loss, if the load's threads leave cores idle.
void warn_of_idle_cores(const engine::ModelFiles& files, const engine::Proposal& chosen,
                        const engine::Hardware& hardware);

/// Those with a share of the weights.
inline size_t ranks_in_use(const control::Load& load) {
  return static_cast<size_t>(load.capacities_size() - std::ranges::count(load.capacities(), 0U));
}

// As the options spell them.
inline const char* attention_of(const control::Load& load) {
  if (load.has_gpu()) return "gpu";
  return load.attention_on_coordinator() ? "coordinator" : "sharded";
}
inline const char* experts_of(const control::Load& load) { return load.whole_experts() ? "whole" : "sliced"; }
inline const char* split_mode_of(const control::Load& load) { return load.teams() > 1 ? "layer" : "graph"; }

}  // namespace numoe::coordinator
