#include "engine/sharding/plan.h"

#include <numeric>

#include "kernels/kernel_set.h"

namespace numoe::engine {

Shares apportion(size_t count, std::span<const uint64_t> capacities, size_t granule) {
  const uint64_t total = std::reduce(capacities.begin(), capacities.end());
  if (total == 0) return apportion(count, std::vector<uint64_t>(capacities.size(), 1), granule);
  const size_t granules = ceil_div(count, granule);
  std::vector<size_t> sizes;
  for (const uint64_t capacity : capacities) sizes.push_back(granules * capacity / total);
  for (size_t dealt = std::reduce(sizes.begin(), sizes.end()); dealt < granules; ++dealt) {
    size_t best = 0;
    for (size_t part = 1; part < sizes.size(); ++part) {
      if ((sizes[part] + 1) * capacities[best] < (sizes[best] + 1) * capacities[part]) best = part;
    }
    ++sizes[best];
  }
  Shares shares;
  for (const size_t size : sizes) {
    const size_t begin = shares.empty() ? 0 : shares.back().end;
    shares.push_back({begin, std::min(count, begin + size * granule)});
  }
  return shares;
}

Plan Plan::of(const control::Load& load, const comm::Hosts& hosts, Range team) {
  Plan plan{hosts.back().end, load.attention_on_coordinator(), load.whole_experts(), Device::kCpu, team};
  plan.hosts = hosts;
  if (!load.capacities().empty()) plan.capacities.assign(load.capacities().begin(), load.capacities().end());
  // Otherwise the size of an exchange depends on the router's choices, which all ranks of a host must then
  // know.
  if (load.whole_experts() || load.has_gpu()) return plan;
  for (size_t rank = team.begin; rank < team.end; ++rank) {
    if (plan.capacities[rank] != 0) plan.team.end = rank + 1;
  }
  return plan;
}

Plan Plan::on(Device other) const {
  Plan plan = *this;
  plan.device = other;
  plan.attention_on_coordinator |= other != device;
  return plan;
}

Plan Plan::at_output(const control::Load& load) const {
  if (!load.has_gpu()) return *this;
  int card = load.gpu().cards_size() - 1;
  while (card > 0 && load.gpu().cards(card).layers() == 0) --card;
  return on(backend::device_of_card(static_cast<size_t>(card)));
}

size_t gpu_layer_count(const control::Load& load) {
  size_t count = 0;
  for (const control::GpuLoad::Card& card : load.gpu().cards()) count += card.layers();
  return count;
}

std::vector<Stage> divide_layers(const control::Load& load, const comm::Hosts& hosts,
                                 const comm::Hosts& teams, size_t layers,
                                 FunctionRef<bool(size_t)> follows_closely) {
  const Plan first = Plan::of(load, hosts, teams[0]);
  std::vector<Stage> stages;
  const auto add_stage = [&](Plan plan, size_t begin) {
    while (begin != 0 && begin < layers && follows_closely(begin)) ++begin;
    if (!stages.empty()) stages.back().layers.end = begin;
    stages.push_back({std::move(plan), {begin, layers}});
  };
  size_t left = gpu_layer_count(load);
  const auto first_left = [&] { return layers - std::min(layers, left); };
  std::vector<uint64_t> capacities;
  for (const Range team : teams)
    capacities.push_back(
        std::reduce(&first.capacities[team.begin], &first.capacities[team.begin] + team.size()));
  for (const Range own : apportion(first_left(), capacities))
    add_stage(Plan::of(load, hosts, teams[stages.size()]), own.begin);
  if (left == 0) add_stage(first.at_output(load), layers);
  for (size_t index = 0; const control::GpuLoad::Card& card : load.gpu().cards()) {
    if (card.layers() != 0) add_stage(first.on(backend::device_of_card(index)), first_left());
    left -= card.layers();
    ++index;
  }
  return stages;
}

Shares Plan::whole_on(Range owners, size_t count) const {
  Shares shares(ranks);
  std::ranges::fill(std::span(shares).subspan(owners.begin, owners.size()), Range{0, count});
  return shares;
}

Shares Plan::whole_on_other_workers(size_t count) const {
  return whole_on({leads().end, workers().end}, count);
}

Shares Plan::split_over(Range owners, size_t count, size_t granule) const {
  Shares shares(owners.begin);
  std::ranges::copy(apportion(count, std::span(capacities).subspan(owners.begin, owners.size()), granule),
                    std::back_inserter(shares));
  shares.resize(ranks, Range{count, count});
  return shares;
}

Shares Plan::rows_over_all(size_t rows) const { return split_over(workers(), rows, kernels::kPanelRows); }

Shares Plan::rows_over_leads(size_t rows) const { return split_over(leads(), rows, kernels::kPanelRows); }

Shares Plan::rows_over_leads_on(Range host, size_t rows) const {
  return split_over(leads().overlap(host), rows, kernels::kPanelRows);
}

HeadShares Plan::heads(size_t query_heads, size_t kv_heads, size_t head_size) const {
  HeadShares shares{heads_over_leads(query_heads), {}, {}};
  const size_t group = query_heads / kv_heads;
  size_t cached_in_all = 0;
  for (const Range heads : shares.query_heads) {
    const Range cached{heads.begin / group, heads.empty() ? heads.begin / group : ceil_div(heads.end, group)};
    shares.cached_heads.push_back(cached);
    shares.kv_rows.push_back(cached.scaled(head_size));
    cached_in_all += cached.size();
  }
  // A shared head's weights are still stored once, at the price of one more exchange.
  if (cached_in_all > kv_heads) shares.kv_rows = rows_over_leads(kv_heads * head_size);
  return shares;
}

Shares Plan::readers_of_lane(const Shares& cached_heads, size_t lane, size_t lanes) const {
  const size_t kv_heads = std::ranges::max(cached_heads, {}, &Range::end).end;
  std::vector<size_t> holders;
  for (size_t rank = 0; rank < ranks; ++rank) {
    if (!cached_heads[rank].empty()) holders.push_back(rank);
  }
  Shares readers(ranks);
  for (size_t head = 0; head < kv_heads; ++head) {
    // An even deal of all heads' lanes, moved to the nearest rank that holds the head.
    const size_t* holder = &holders[(head * lanes + lane) * holders.size() / (kv_heads * lanes)];
    while (!cached_heads[*holder].contains(head)) holder += cached_heads[*holder].end <= head ? 1 : -1;
    const size_t rank = *holder;
    readers[rank] = {readers[rank].empty() ? head : readers[rank].begin, head + 1};
  }
  return readers;
}

ExpertShares Plan::experts(size_t count, size_t hidden_width, size_t output_width) const {
  if (whole_experts)
    return {split_over(workers(), count, 1), whole_on_all(hidden_width), whole_on_all(output_width)};
  return {whole_on_all(count), rows_over_all(hidden_width), rows_over_all(output_width)};
}

}  // namespace numoe::engine
