#include "launch/front/footprint.h"

#include <algorithm>
#include <utility>

#include "base/units.h"
#include "launch/front/shared_cards.h"

namespace numoe::launch {
namespace {

/// Sharing a host shortens a context no further than this, which an agent needs. Models take turns instead.
constexpr size_t kLeastSharedContext = 32768;
/// Without a prompt cache, sliding windows and recurrent states have no checkpoints.
constexpr uint64_t kWeightBytesForEachOfPrompts = 50;
/// The embeddings and some buffers stay with the host.
constexpr uint64_t kCardBytesForEachOnHost = 8;

bool keeps_experts_on_cpus(const coordinator::GpuOptions& gpu) {
  return gpu.all_experts_on_cpus || gpu.expert_layers_on_cpus > 0 ||
         std::ranges::count(gpu.overrides, coordinator::TensorPlace::kCpu,
                            &coordinator::TensorOverride::device) != 0;
}

Footprint footprint_of(const FrontHost& host, const std::deque<HostedModel>& models,
                       const HostedModel& model) {
  const Demand& demand = *model.demand;
  const coordinator::ModelOptions& options = model.entry.options.engine;
  Footprint footprint{
      .fixed_bytes = demand.fixed_bytes,
      .token_bytes = ceil_div(demand.cache_bytes, demand.context),
      .least_context = options.context != 0 ? demand.context : std::min(demand.context, kLeastSharedContext),
      .least_prompt_bytes = options.cache_mebibytes >= 0
                                ? static_cast<uint64_t>(options.cache_mebibytes) * kMiB
                                : demand.fixed_bytes / kWeightBytesForEachOfPrompts};
  const bool wants_all_layers =
      options.gpu.layers < 0 || std::cmp_greater_equal(options.gpu.layers, demand.layers);
  if (!wants_all_layers || bytes_of_cards(host, model) == 0) return footprint;
  footprint.token_bytes = 0;
  // Otherwise the host has a copy even of the experts that a card caches.
  if (!keeps_experts_on_cpus(options.gpu) && fits_its_cards(host, models, model))
    footprint.fixed_bytes /= kCardBytesForEachOnHost;
  return footprint;
}

}  // namespace

void update_footprints(const FrontHost& host, std::deque<HostedModel>& models) {
  for (HostedModel& model : models) {
    if (model.demand) model.footprint = footprint_of(host, models, model);
  }
}

}  // namespace numoe::launch
