#include "launch/front/memory_budget.h"

#include <set>

#include "base/units.h"
#include "coordinator/loading/loading.h"
#include "launch/front/shared_cards.h"

namespace numoe::launch {
namespace {

// Each of these is of the host's memory, for all replicas.
uint64_t weights_of(const HostedModel& model) { return model.footprint.fixed_bytes * model.replicas.size(); }
uint64_t least_bytes_of(const HostedModel& model) {
  return model.footprint.bytes_for(model.footprint.least_context) * model.replicas.size();
}
uint64_t allowed_bytes(const HostedModel& model) { return model.allowance.bytes * model.replicas.size(); }

/// The weights of the replicas that have loaded, but for what their cards may have.
uint64_t surely_taken(const FrontHost& host, const HostedModel& model) {
  if (model.demand->hosts > 1) return 0;
  const uint64_t weights = model.demand->fixed_bytes;
  const auto ready = std::ranges::count(model.replicas, Replica::State::kReady, &Replica::state);
  return (weights - std::min(weights, bytes_of_cards(host, model) / model.replicas.size())) *
         static_cast<uint64_t>(ready);
}

/// It has been used since the model was, which is now wanted again.
bool alternates(const HostedModel& other, const HostedModel& model) {
  return model.last_use != 0 && other.last_use > model.last_use;
}

/// Shortens a context in steps until its cache fits, but not below the `least`.
size_t fit_context(size_t context, size_t least, uint64_t token_bytes, uint64_t bytes) {
  while (context > least && context * token_bytes > bytes) context = std::max(context / 4 * 3, least);
  return context;
}

}  // namespace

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

void MemoryBudget::note_memory(const node::Topology& now, const std::vector<node::KeptSlice>& kept) {
  idle_kept_bytes_.clear();
  for (const node::KeptSlice& slice : kept) {
    if (!slice.is_in_use && slice.bytes != 0) idle_kept_bytes_[slice.label.model] += slice.bytes;
  }
  std::vector<FreeMemory::Taken> taken;
  for (const auto& [model, bytes] : holdings_beside(nullptr))
    taken.push_back({model, model->holds_memory() ? surely_taken(host_, *model) : bytes, bytes});
  free_.correct(now, taken);
}

MemoryBudget::Claim MemoryBudget::claim_of(const HostedModel& other, const HostedModel& model,
                                           const Holdings& held) {
  if (held.contains(&other) && other.phase != HostedModel::Phase::kDraining) return Claim::kPresent;
  return alternates(other, model) || other.phase == HostedModel::Phase::kQueued || other.entry.loads_at_start
             ? Claim::kExpected
             : Claim::kPossible;
}

// In the order of their claims, the others get their least while it fits, or failing that the room for their
// kept weights. Those that may never load get at most half of the room.
MemoryBudget::Share MemoryBudget::share_in(const MemoryPool& pool, const HostedModel& model,
                                           const Holdings& held) const {
  std::vector<std::pair<Claim, const HostedModel*>> others;
  for (const HostedModel& other : models_) {
    if (&other != &model && other.demand && pool.part(other, weights_of(other)) != 0)
      others.emplace_back(claim_of(other, model, held), &other);
  }
  std::ranges::stable_sort(others, std::greater(),
                           [](const auto& other) { return std::pair(other.first, other.second->last_use); });

  const auto caches_of = [&](const HostedModel& any) {
    return static_cast<double>(pool.part(any, any.demand->cache_bytes * any.replicas.size()) + 1);
  };
  const uint64_t room = pool.bytes - std::min(pool.bytes, pool.part(model, least_bytes_of(model)));
  uint64_t spare = room;
  uint64_t claimed = 0;
  double all_caches = caches_of(model);
  size_t loaded = 1;
  std::set<std::optional<std::string>> kept{std::nullopt, model.kept_name()};
  for (const auto& [claim, other] : others) {
    const uint64_t limit = claim == Claim::kPossible ? spare - std::min(spare, room - room / 2) : spare;
    const uint64_t least = pool.part(*other, least_bytes_of(*other));
    const uint64_t weights = pool.part(*other, weights_of(*other));
    const bool is_kept = kept.insert(other->kept_name()).second && held.contains(other);
    if (loaded != host_.most_loaded && least <= limit) {
      spare -= least;
      if (claim != Claim::kPossible)
        claimed += std::max(least, claim == Claim::kPresent ? pool.part(*other, held.at(other)) : 0);
      all_caches += caches_of(*other);
      ++loaded;
    } else if (is_kept && weights <= limit) {
      spare -= weights;
      claimed += weights;
    }
  }
  return {static_cast<uint64_t>(static_cast<double>(spare) * caches_of(model) / all_caches),
          claimed <= room ? std::optional(room - claimed) : std::nullopt, spare != room};
}

// A neighbour on only some of its nodes needs its room on just those.
std::vector<MemoryPool> MemoryBudget::seats_around(const HostedModel& model) const {
  std::set<std::vector<unsigned>> seats{model.nodes};
  for (const HostedModel& other : models_) {
    if (std::ranges::find_first_of(other.nodes, model.nodes) != other.nodes.end()) seats.insert(other.nodes);
  }
  std::vector<MemoryPool> pools;
  pools.reserve(seats.size());
  for (const std::vector<unsigned>& nodes : seats) pools.push_back(free_.likely(nodes));
  return pools;
}

uint64_t MemoryBudget::share_of_replica(const HostedModel& model) const {
  const Holdings held = holdings_beside(&model);
  // Models on other nodes matter only once the host is full, as under a container's limit.
  const Share of_host = share_in(free_.likely({}), model, held);
  uint64_t bytes = of_host.unclaimed.value_or(of_host.fair);

  const size_t count = std::max<size_t>(model.nodes.size(), 1);
  for (const MemoryPool& pool : seats_around(model)) {
    const Share share = share_in(pool, model, held);
    if (pool.nodes != model.nodes && !share.has_neighbours) continue;
    const uint64_t in_pool = std::min(share.fair, share.unclaimed.value_or(share.fair));
    bytes = std::min(bytes, in_pool * count / pool.part(model, count));
  }
  return bytes / model.replicas.size();
}

Allowance MemoryBudget::allowance(const HostedModel& model) const {
  const Demand& demand = *model.demand;
  const Footprint& footprint = model.footprint;
  const coordinator::ModelOptions& options = model.entry.options.engine;
  const uint64_t share = share_of_replica(model);
  size_t context = fit_context(footprint.most_context, footprint.least_context, footprint.token_bytes,
                               footprint.least_context * footprint.token_bytes + share / 4 * 3);
  // With too little even for that, a lone child shortens the context best itself. Replicas would each count
  // on the same memory.
  const uint64_t room = free_.likely(model.nodes).bytes / model.replicas.size();
  const bool is_left_to_child = model.replicas.size() == 1 && footprint.bytes_for(context) > room;
  if (model.replicas.size() > 1 && options.context == 0)
    context = fit_context(context, coordinator::kLeastAnswerTokens, footprint.token_bytes,
                          room - std::min(room, footprint.bytes_for(0)));

  // A small model's prompts should not be why a large one has no room.
  const uint64_t more_prompts =
      options.cache_mebibytes >= 0 ? 0 : std::min(share / 4, demand.fixed_bytes + demand.cache_bytes);
  const std::string prompts = std::to_string((footprint.least_prompt_bytes + more_prompts) / kMiB);
  Allowance allowance{
      {{"--cache-ram", {"--cache-ram", prompts}}}, context, footprint.bytes_for(context) + more_prompts};
  allowance.shortens_context = context != footprint.most_context && !is_left_to_child;
  if (allowance.shortens_context)
    allowance.settings.push_back({"--ctx-size", {"--ctx-size", std::to_string(context)}});
  return allowance;
}

std::string MemoryBudget::shortage(const HostedModel& model) const {
  const Demand& demand = *model.demand;
  const size_t replicas = model.replicas.size();
  const uint64_t cache = model.entry.options.engine.context != 0 ? demand.cache_bytes : 0;
  const uint64_t bytes = (demand.least_fixed_bytes + cache) * replicas;
  const uint64_t room = free_.at_best(model.nodes) + bytes_of_cards(host_, model);
  if (demand.hosts > 1 || bytes <= room) return "";
  return fmt::format(
      "it needs {}, but its nodes{} have only {} free, even without the weights of other models; {}{}use a "
      "smaller quantisation, or free some memory (numoe weights list shows any kept weights)",
      format_bytes(bytes), model.seat.cards.empty() ? "" : " and cards", format_bytes(room),
      cache != 0 ? "lower ctx-size, " : "", replicas > 1 ? "lower replicas, " : "");
}

// Each stays if it fits beside those that are worth more, so that none goes in vain.
std::vector<const HostedModel*> MemoryBudget::in_the_way(const HostedModel& model) const {
  std::vector<const HostedModel*> others = in_the_way_on_cards(host_, models_, model);
  if (!others.empty()) return others;
  const Holdings held = holdings_beside(&model);
  for (const HostedModel& other : models_) {
    if (held.contains(&other)) others.push_back(&other);
  }
  std::ranges::stable_sort(others, std::greater(), &HostedModel::worth);

  std::vector<MemoryPool> left = seats_around(model);
  left.push_back(free_.likely({}));
  for (MemoryPool& pool : left) pool.bytes -= std::min(pool.bytes, pool.part(model, allowed_bytes(model)));
  const auto take = [&](const HostedModel& other, uint64_t bytes) {
    if (std::ranges::any_of(left,
                            [&](const MemoryPool& pool) { return pool.part(other, bytes) > pool.bytes; }))
      return false;
    for (MemoryPool& pool : left) pool.bytes -= pool.part(other, bytes);
    return true;
  };
  // Those in regular use get their least first. Otherwise two of them would take turns for ever, beside one
  // that has taken too much.
  Holdings granted;
  for (const HostedModel* other : others) {
    const uint64_t least = std::min(least_bytes_of(*other), held.at(other));
    if (other->phase == HostedModel::Phase::kLoaded && alternates(*other, model) &&
        granted.size() + 1 != host_.most_loaded && take(*other, least))
      granted[other] = least;
  }
  std::vector<const HostedModel*> leaving;
  for (size_t loaded = 1; const HostedModel* other : others) {
    if ((other->holds_memory() && loaded == host_.most_loaded) ||
        !take(*other, held.at(other) - granted[other]))
      leaving.push_back(other);
    else if (other->holds_memory())
      ++loaded;
  }
  return leaving;
}

}  // namespace numoe::launch
