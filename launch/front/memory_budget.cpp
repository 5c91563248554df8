#include "launch/front/memory_budget.h"

#include "base/units.h"
#include "node/kept_slices.h"
#include "node/limits.h"

namespace numoe::launch {
namespace {

/// Rather than leave an agent less, models take turns.
constexpr size_t kLeastSharedContext = 32768;

template <typename Number>
size_t count_common(const std::vector<Number>& some, const std::vector<Number>& others) {
  return static_cast<size_t>(
      std::ranges::count_if(some, [&](Number own) { return std::ranges::count(others, own) != 0; }));
}

}  // namespace

MemoryBudget::MemoryBudget(const FrontHost& host, const std::deque<HostedModel>& models)
    : host_(host), models_(models) {
  for (const node::KeptSlice& slice : node::list_kept_slices()) {
    const auto is_its = [&](const HostedModel& model) {
      return model.demand && model.demand->kept_name == slice.label.model;
    };
    if (slice.is_in_use || std::ranges::none_of(models, is_its)) continue;
    host_.topology.free_bytes += slice.bytes;
    for (const unsigned node : slice.label.nodes) {
      if (host_.topology.nodes.contains(node))
        host_.topology.nodes[node].free_bytes += slice.bytes / slice.label.nodes.size();
    }
  }
}

uint64_t MemoryBudget::bytes_of_nodes(const HostedModel& model) const {
  uint64_t bytes = 0;
  for (const unsigned node : model.nodes) bytes += host_.topology.nodes.at(node).free_bytes;
  return model.nodes.empty() ? host_.topology.free_bytes : std::min(bytes, host_.topology.free_bytes);
}

// What the weights leave goes in equal parts to the replicas that could be loaded beside this one.
MemoryBudget::Allowance MemoryBudget::allowance(const HostedModel& model) const {
  const auto weights_of = [](const HostedModel& any) {
    return any.demand->fixed_bytes * any.replicas.size();
  };
  const uint64_t room = bytes_of_nodes(model);
  uint64_t spare = room - std::min(room, weights_of(model));
  size_t sharers = model.replicas.size();
  for (size_t loaded = 1; const HostedModel& other : models_) {
    if (&other == &model || !other.demand || loaded == host_.most_loaded) continue;
    const size_t common = count_common(other.nodes, model.nodes);
    const uint64_t bytes = weights_of(other) * common / std::max<size_t>(other.nodes.size(), 1);
    if (common == 0 || bytes > spare) continue;
    spare -= bytes;
    sharers += other.replicas.size();
    ++loaded;
  }
  const uint64_t share = spare / sharers;

  const Demand& demand = *model.demand;
  const ModelOptions& told = model.entry.options.engine;
  const auto cache_bytes = [&](size_t context) {
    return ceil_div(demand.cache_bytes, demand.context) * context;
  };
  size_t context = demand.context;
  while (told.context == 0 && context > kLeastSharedContext && cache_bytes(context) > share / 4 * 3)
    context = std::max(context / 4 * 3, kLeastSharedContext);
  const uint64_t prompts =
      told.cache_mebibytes >= 0 ? static_cast<uint64_t>(told.cache_mebibytes) * kMiB : share / 4;
  Allowance allowance{{{"--cache-ram", {"--cache-ram", std::to_string(prompts / kMiB)}}},
                      context,
                      demand.fixed_bytes + cache_bytes(context) + prompts};
  // If even that is too much for it alone, the child shortens the context itself.
  if (context != demand.context && allowance.bytes * model.replicas.size() <= room)
    allowance.settings.push_back({"--ctx-size", {"--ctx-size", std::to_string(context)}});
  return allowance;
}

uint64_t MemoryBudget::held_bytes(const HostedModel& model) const {
  if (model.holds_memory()) return needed_bytes(model);
  return model.demand && model.entry.options.engine.keeps_weights
             ? node::idle_kept_bytes(model.demand->kept_name)
             : 0;
}

std::vector<const HostedModel*> MemoryBudget::in_the_way(const HostedModel& model) const {
  std::vector<const HostedModel*> holders;
  std::vector<const HostedModel*> loaded;
  std::vector<const HostedModel*> on_nodes;
  std::vector<const HostedModel*> on_cards;
  uint64_t on_host_bytes = needed_bytes(model);
  uint64_t on_nodes_bytes = on_host_bytes;
  uint64_t on_cards_bytes = model.demand->fixed_bytes + model.demand->cache_bytes;
  for (const HostedModel& other : models_) {
    const bool has_same_weights =
        !other.holds_memory() && other.demand && other.demand->kept_name == model.demand->kept_name;
    const uint64_t bytes = has_same_weights ? 0 : held_bytes(other);
    if (bytes == 0) continue;
    holders.push_back(&other);
    on_host_bytes += bytes;
    if (const size_t common = count_common(other.nodes, model.nodes); common != 0) {
      on_nodes.push_back(&other);
      on_nodes_bytes += bytes * common / other.nodes.size();
    }
    if (!other.holds_memory()) continue;
    loaded.push_back(&other);
    if (count_common(other.seat.cards, model.seat.cards) == 0) continue;
    on_cards.push_back(&other);
    on_cards_bytes += other.demand->fixed_bytes + other.demand->cache_bytes;
  }
  uint64_t card_bytes = 0;
  for (const uint32_t card : model.seat.cards)
    card_bytes += card < host_.card_bytes.size() ? host_.card_bytes[card] : 0;
  // Those who were told their cards may have divided them with --gpu-memory.
  if (on_cards_bytes > card_bytes && !on_cards.empty() && !model.entry.has("--gpu-memory")) return on_cards;
  if (on_nodes_bytes > bytes_of_nodes(model) && !on_nodes.empty()) return on_nodes;
  // Other programs may have taken memory since the start.
  const uint64_t free_now = node::Limits().free_memory() + node::idle_kept_bytes(model.demand->kept_name);
  if (on_host_bytes > host_.topology.free_bytes ||
      model.demand->fixed_bytes * model.replicas.size() > free_now)
    return holders;
  return host_.most_loaded != 0 && loaded.size() >= host_.most_loaded ? loaded
                                                                      : std::vector<const HostedModel*>();
}

}  // namespace numoe::launch
