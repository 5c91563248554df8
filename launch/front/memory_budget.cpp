#include "launch/front/memory_budget.h"

#include <set>

#include "base/units.h"
#include "node/kept_slices.h"

namespace numoe::launch {
namespace {

/// Rather than leave an agent less, models take turns.
constexpr size_t kLeastSharedContext = 32768;

template <typename Number>
size_t count_common(const std::vector<Number>& some, const std::vector<Number>& others) {
  return static_cast<size_t>(
      std::ranges::count_if(some, [&](Number own) { return std::ranges::count(others, own) != 0; }));
}

uint64_t weights_of(const HostedModel& model) { return model.demand->fixed_bytes * model.replicas.size(); }

bool has_other_hosts(const HostedModel& model) {
  const HostOptions& hosts = model.entry.options.hosts;
  return !hosts.list.empty() || !hosts.file.empty();
}

}  // namespace

// A loaded model has taken between its weights and its allowance.
void MemoryBudget::note_free_memory(uint64_t bytes) {
  uint64_t least = bytes;
  uint64_t most = bytes;
  std::set<std::string> kept;
  for (const HostedModel& model : models_) {
    if (model.holds_memory()) {
      most += held_bytes(model);
      if (model.has_replica(Replica::State::kReady) && !has_other_hosts(model))
        least += weights_of(model) - std::min(weights_of(model), bytes_of_cards(model));
    } else if (const auto name = model.kept_name(); name && kept.insert(*name).second) {
      least += held_bytes(model);
      most += held_bytes(model);
    }
  }
  node::Topology& now = host_.topology;
  now.free_bytes = std::min(std::max(now.free_bytes, least), most);
  const double factor = static_cast<double>(now.free_bytes) / static_cast<double>(at_start_.free_bytes + 1);
  for (auto& [number, memory] : now.nodes) {
    const auto scaled =
        static_cast<uint64_t>(factor * static_cast<double>(at_start_.nodes.at(number).free_bytes));
    memory.free_bytes = std::min(memory.bytes, scaled);
  }
}

uint64_t MemoryBudget::bytes_of_nodes(const HostedModel& model) const {
  uint64_t bytes = 0;
  for (const unsigned node : model.nodes) bytes += host_.topology.nodes.at(node).free_bytes;
  return model.nodes.empty() ? host_.topology.free_bytes : std::min(bytes, host_.topology.free_bytes);
}

uint64_t MemoryBudget::bytes_of_cards(const HostedModel& model) const {
  uint64_t bytes = 0;
  for (const uint32_t card : model.seat.cards)
    bytes += card < host_.card_bytes.size() ? host_.card_bytes[card] : 0;
  return bytes;
}

// What the weights leave goes to the models that could be loaded beside this one, by what their contexts
// need. Those that load on demand may never do so, and so their weights get at most half of it.
uint64_t MemoryBudget::share_of_spare(const HostedModel& model) const {
  const uint64_t room = bytes_of_nodes(model);
  uint64_t spare = room - std::min(room, weights_of(model));
  uint64_t for_guests = spare / 2;
  uint64_t all_caches = model.demand->cache_bytes * model.replicas.size();
  for (size_t loaded = 1; const HostedModel& other : models_) {
    const size_t common = count_common(other.nodes, model.nodes);
    if (&other == &model || !other.demand || common == 0 || loaded == host_.most_loaded) continue;
    const uint64_t bytes = weights_of(other) * common / other.nodes.size();
    if (bytes > spare || (!other.entry.loads_at_start && bytes > for_guests)) continue;
    spare -= bytes;
    for_guests -= std::min(for_guests, bytes);
    all_caches += other.demand->cache_bytes * other.replicas.size() * common / other.nodes.size();
    ++loaded;
  }
  return static_cast<uint64_t>(static_cast<double>(spare) *
                               static_cast<double>(model.demand->cache_bytes + 1) /
                               static_cast<double>(all_caches + 1));
}

Allowance MemoryBudget::allowance(const HostedModel& model) const {
  const uint64_t share = share_of_spare(model);
  const Demand& demand = *model.demand;
  const ModelOptions& told = model.entry.options.engine;
  const auto cache_bytes = [&](size_t context) {
    return ceil_div(demand.cache_bytes, demand.context) * context;
  };
  size_t context = demand.context;
  while (told.context == 0 && context > kLeastSharedContext && cache_bytes(context) > share / 4 * 3)
    context = std::max(context / 4 * 3, kLeastSharedContext);
  // A small model's prompts should not be why a large one has no room.
  const uint64_t prompts = told.cache_mebibytes >= 0
                               ? static_cast<uint64_t>(told.cache_mebibytes) * kMiB
                               : std::min(share / 4, demand.fixed_bytes + demand.cache_bytes);
  Allowance allowance{{{"--cache-ram", {"--cache-ram", std::to_string(prompts / kMiB)}}},
                      context,
                      demand.fixed_bytes + cache_bytes(context) + prompts};
  // If even that is too much for it alone, the child shortens the context itself.
  if (context != demand.context && allowance.bytes * model.replicas.size() <= bytes_of_nodes(model))
    allowance.settings.push_back({"--ctx-size", {"--ctx-size", std::to_string(context)}});
  return allowance;
}

uint64_t MemoryBudget::held_bytes(const HostedModel& model) const {
  if (model.holds_memory()) return model.allowance.bytes * model.replicas.size();
  const std::optional<std::string> name = model.kept_name();
  return name ? node::idle_kept_bytes(*name) : 0;
}

bool MemoryBudget::can_ever_fit(const HostedModel& model) const {
  const ServeOptions& options = model.entry.options;
  const uint64_t cache = options.engine.context != 0 ? model.demand->cache_bytes * model.replicas.size() : 0;
  return has_other_hosts(model) || weights_of(model) + cache <= bytes_of_nodes(model) + bytes_of_cards(model);
}

// A child fits itself to what a card has left. So only models of like size that were dealt the same cards
// take turns on them.
std::vector<const HostedModel*> MemoryBudget::in_the_way_on_cards(const HostedModel& model) const {
  std::vector<const HostedModel*> others;
  uint64_t bytes = model.demand->fixed_bytes + model.demand->cache_bytes;
  for (const HostedModel& other : models_) {
    if (!other.holds_memory() || !other.was_dealt_cards ||
        count_common(other.seat.cards, model.seat.cards) == 0)
      continue;
    bytes += other.demand->fixed_bytes + other.demand->cache_bytes;
    if (weights_of(other) <= 2 * weights_of(model)) others.push_back(&other);
  }
  if (bytes <= bytes_of_cards(model) || model.entry.has("--gpu-memory")) others.clear();
  return others;
}

std::vector<const HostedModel*> MemoryBudget::in_the_way(const HostedModel& model) const {
  if (!can_ever_fit(model)) return {};
  if (std::vector<const HostedModel*> on_cards = in_the_way_on_cards(model); !on_cards.empty())
    return on_cards;
  std::vector<const HostedModel*> holders;
  std::vector<const HostedModel*> on_nodes;
  uint64_t on_host_bytes = needed_bytes(model);
  uint64_t on_nodes_bytes = on_host_bytes;
  for (const HostedModel& other : models_) {
    const bool has_same_weights = !other.holds_memory() && other.kept_name() == model.kept_name();
    const uint64_t bytes = has_same_weights ? 0 : held_bytes(other);
    if (bytes == 0) continue;
    holders.push_back(&other);
    on_host_bytes += bytes;
    if (const size_t common = count_common(other.nodes, model.nodes); common != 0) {
      on_nodes.push_back(&other);
      on_nodes_bytes += bytes * common / other.nodes.size();
    }
  }
  if (on_nodes_bytes > bytes_of_nodes(model) && !on_nodes.empty()) return on_nodes;
  if (on_host_bytes > host_.topology.free_bytes) return holders;
  std::erase_if(holders, [](const HostedModel* other) { return !other->holds_memory(); });
  if (host_.most_loaded == 0 || holders.size() < host_.most_loaded) holders.clear();
  return holders;
}

}  // namespace numoe::launch
