#include "launch/front/memory_budget.h"

#include <set>

#include "base/units.h"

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

uint64_t allowed_bytes(const HostedModel& model) { return model.allowance.bytes * model.replicas.size(); }

uint64_t cache_bytes_for(const Demand& demand, size_t context) {
  return ceil_div(demand.cache_bytes, demand.context) * context;
}

size_t least_context_of(const HostedModel& model) {
  const size_t whole = model.demand->context;
  return model.entry.options.engine.context != 0 ? whole : std::min(whole, kLeastSharedContext);
}

/// With less than this, it does not share the host.
uint64_t least_bytes_of(const HostedModel& model) {
  const auto prompts =
      static_cast<uint64_t>(std::max<int64_t>(model.entry.options.engine.cache_mebibytes, 0));
  return weights_of(model) +
         (cache_bytes_for(*model.demand, least_context_of(model)) + prompts * kMiB) * model.replicas.size();
}

bool has_other_hosts(const HostedModel& model) {
  const HostOptions& hosts = model.entry.options.hosts;
  return !hosts.list.empty() || !hosts.file.empty();
}

}  // namespace

uint64_t MemoryBudget::Pool::part(const HostedModel& model, uint64_t whole) const {
  return nodes.empty() || model.nodes.empty() ? whole
                                              : whole * count_common(model.nodes, nodes) / model.nodes.size();
}

// Sections of a preset may share a file. Its idle kept weights count once, and not at all if a child is about
// to attach to them.
MemoryBudget::Holdings MemoryBudget::holdings_beside(const HostedModel* wanted) const {
  std::set<std::optional<std::string>> counted{std::nullopt};
  if (wanted != nullptr) counted.insert(wanted->kept_name());
  Holdings held;
  for (const HostedModel& model : models_) {
    if (!model.holds_memory()) continue;
    held[&model] = allowed_bytes(model);
    if (!model.is_ready()) counted.insert(model.kept_name());
  }
  for (const HostedModel& model : models_) {
    if (model.holds_memory() || !counted.insert(model.kept_name()).second) continue;
    if (const auto kept = idle_kept_bytes_.find(model.demand->kept_name); kept != idle_kept_bytes_.end())
      held[&model] = kept->second;
  }
  return held;
}

// A loaded model has taken between its weights and its allowance.
void MemoryBudget::note_memory(const node::Topology& now, const std::vector<node::KeptSlice>& kept) {
  idle_kept_bytes_.clear();
  for (const node::KeptSlice& slice : kept) {
    if (!slice.is_in_use && slice.bytes != 0) idle_kept_bytes_[slice.label.model] += slice.bytes;
  }
  const Holdings held = holdings_beside(nullptr);
  const auto surely_held = [&](const HostedModel& model) -> uint64_t {
    if (!model.holds_memory()) return held.at(&model);
    if (!model.has_replica(Replica::State::kReady) || has_other_hosts(model)) return 0;
    return weights_of(model) - std::min(weights_of(model), bytes_of_cards(model));
  };
  const auto corrected = [&](uint64_t assumed, const Pool& free) {
    uint64_t least = free.bytes;
    uint64_t most = free.bytes;
    for (const auto& [model, bytes] : held) {
      least += free.part(*model, surely_held(*model));
      most += free.part(*model, bytes);
    }
    return std::min(std::max(assumed, least), most);
  };
  host_.topology.free_bytes = corrected(host_.topology.free_bytes, {{}, now.free_bytes});
  for (auto& [number, memory] : host_.topology.nodes)
    memory.free_bytes =
        std::min(memory.bytes, corrected(memory.free_bytes, {{number}, now.nodes.at(number).free_bytes}));
}

MemoryBudget::Pool MemoryBudget::nodes_of(const HostedModel& model) const {
  if (model.nodes.empty()) return whole_host();
  uint64_t bytes = 0;
  for (const unsigned node : model.nodes) bytes += host_.topology.nodes.at(node).free_bytes;
  return {model.nodes, std::min(bytes, host_.topology.free_bytes)};
}

uint64_t MemoryBudget::bytes_of_cards(const HostedModel& model) const {
  uint64_t bytes = 0;
  for (const uint32_t card : model.seat.cards)
    bytes += card < host_.card_bytes.size() ? host_.card_bytes[card] : 0;
  return bytes;
}

// Each model that fits beside this one gets its least, and the rest goes by what their contexts need. Those
// that nobody has asked for may never load, and so get at most half of the room.
MemoryBudget::Share MemoryBudget::share_in(const Pool& pool, const HostedModel& model,
                                           const Holdings& held) const {
  const auto is_staying = [&](const HostedModel* other) {
    return held.contains(other) && other->phase != HostedModel::Phase::kDraining;
  };
  const auto is_expected = [&](const HostedModel* other) {
    const bool alternates = model.last_use != 0 && other->last_use > model.last_use;
    return is_staying(other) || alternates || other->phase == HostedModel::Phase::kQueued ||
           other->entry.loads_at_start;
  };
  std::vector<const HostedModel*> others;
  for (const HostedModel& other : models_) {
    if (&other != &model && other.demand && pool.part(other, weights_of(other)) != 0)
      others.push_back(&other);
  }
  std::ranges::stable_sort(others, std::greater(), [&](const HostedModel* other) {
    return std::tuple(is_staying(other), is_expected(other), other->last_use);
  });

  const uint64_t room = pool.bytes - std::min(pool.bytes, least_bytes_of(model));
  uint64_t spare = room;
  uint64_t for_guests = room / 2;
  uint64_t claimed = 0;
  const uint64_t own_caches = model.demand->cache_bytes * model.replicas.size();
  uint64_t all_caches = own_caches;
  for (size_t loaded = 1; const HostedModel* other : others) {
    const uint64_t bytes = pool.part(*other, least_bytes_of(*other));
    if (loaded == host_.most_loaded || bytes > spare || (!is_expected(other) && bytes > for_guests)) continue;
    spare -= bytes;
    for_guests -= std::min(for_guests, bytes);
    if (is_expected(other))
      claimed += std::max(bytes, is_staying(other) ? pool.part(*other, held.at(other)) : 0);
    all_caches += pool.part(*other, other->demand->cache_bytes * other->replicas.size());
    ++loaded;
  }
  return {static_cast<uint64_t>(static_cast<double>(spare) * static_cast<double>(own_caches + 1) /
                                static_cast<double>(all_caches + 1)),
          claimed <= room ? std::optional(room - claimed) : std::nullopt};
}

Allowance MemoryBudget::allowance(const HostedModel& model) const {
  const Holdings held = holdings_beside(&model);
  const Share near = share_in(nodes_of(model), model, held);
  // Models on other nodes matter only once the host is full, as under a container's limit.
  const Share far = share_in(whole_host(), model, held);
  const uint64_t share =
      std::min({near.fair, near.unclaimed.value_or(near.fair), far.unclaimed.value_or(far.fair)}) /
      model.replicas.size();

  const Demand& demand = *model.demand;
  const size_t least_context = least_context_of(model);
  size_t context = demand.context;
  while (cache_bytes_for(demand, context - least_context) > share / 4 * 3)
    context = std::max(context / 4 * 3, least_context);
  // A small model's prompts should not be why a large one has no room.
  const int64_t told_mebibytes = model.entry.options.engine.cache_mebibytes;
  const uint64_t prompts = told_mebibytes >= 0 ? static_cast<uint64_t>(told_mebibytes) * kMiB
                                               : std::min(share / 4, demand.fixed_bytes + demand.cache_bytes);
  Allowance allowance{{{"--cache-ram", {"--cache-ram", std::to_string(prompts / kMiB)}}},
                      context,
                      demand.fixed_bytes + cache_bytes_for(demand, context) + prompts};
  // If even that is too much for it alone, the child shortens the context itself.
  if (context != demand.context && least_bytes_of(model) <= nodes_of(model).bytes)
    allowance.settings.push_back({"--ctx-size", {"--ctx-size", std::to_string(context)}});
  return allowance;
}

std::string MemoryBudget::shortage(const HostedModel& model) const {
  const size_t replicas = model.replicas.size();
  const uint64_t cache = model.entry.options.engine.context != 0 ? model.demand->cache_bytes * replicas : 0;
  const uint64_t room = nodes_of(model).bytes + bytes_of_cards(model);
  if (has_other_hosts(model) || weights_of(model) + cache <= room) return "";
  return fmt::format(
      "it needs {}, but its nodes{} have only {} free, even with no other model loaded; {}{}use a smaller "
      "quantisation, or free some memory (numoe weights list shows any kept weights)",
      format_bytes(weights_of(model) + cache), model.seat.cards.empty() ? "" : " and cards",
      format_bytes(room), cache != 0 ? "lower ctx-size, " : "", replicas > 1 ? "lower replicas, " : "");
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
  if (std::vector<const HostedModel*> on_cards = in_the_way_on_cards(model); !on_cards.empty())
    return on_cards;
  const Holdings held = holdings_beside(&model);
  std::vector<const HostedModel*> holders;
  for (const Pool& pool : {nodes_of(model), whole_host()}) {
    holders.clear();
    uint64_t bytes = allowed_bytes(model);
    for (const auto& [other, whole] : held) {
      bytes += pool.part(*other, whole);
      if (pool.part(*other, whole) != 0) holders.push_back(other);
    }
    if (bytes > pool.bytes && !holders.empty()) return holders;
  }
  std::erase_if(holders, [](const HostedModel* other) { return !other->holds_memory(); });
  if (host_.most_loaded == 0 || holders.size() < host_.most_loaded) holders.clear();
  return holders;
}

}  // namespace numoe::launch
