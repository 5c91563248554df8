#include "launch/front/footprint.h"

#include <algorithm>
#include <utility>

#include "base/units.h"
#include "launch/front/shared_cards.h"

namespace numoe::launch {
namespace {

/// Sharing a host shortens a context no further than this, which an agent needs. Models take turns instead.
constexpr size_t kLeastSharedContext = 32768;
/// The prompt cache gets at least 2% of the weights' size, for checkpoints of windows and recurrent states.
constexpr uint64_t kWeightBytesForEachOfPrompts = 50;
/// Of a model that is wholly on cards, the host is taken to keep an eighth: the embeddings, and buffers.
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
      .most_context = demand.context,
      .least_context = options.context != 0 ? demand.context : std::min(demand.context, kLeastSharedContext),
      .least_prompt_bytes = options.cache_mebibytes >= 0
                                ? static_cast<uint64_t>(options.cache_mebibytes) * kMiB
                                : demand.fixed_bytes / kWeightBytesForEachOfPrompts};
  const bool wants_all_layers =
      options.gpu.layers < 0 || std::cmp_greater_equal(options.gpu.layers, demand.layers);
  const uint64_t cards = bytes_of_cards(host, model) / model.replicas.size();
  if (!wants_all_layers || cards == 0) return footprint;

  const uint64_t room = room_on_cards(host, models, model) / model.replicas.size();
  const uint64_t least_on_cards = demand.dense_bytes + footprint.least_context * footprint.token_bytes;
  // The child shortens its context before it leaves layers to the CPUs, unless a larger model has the cards.
  if (least_on_cards <= room)
    footprint.token_bytes = 0;
  else if (room == cards)
    footprint.most_context = footprint.least_context;
  // Otherwise the host has a copy even of the experts that a card caches.
  if (!keeps_experts_on_cpus(options.gpu) && demand.fixed_bytes + demand.cache_bytes <= room)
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
