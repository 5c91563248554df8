#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "base/function_ref.h"
#include "base/range.h"
#include "comm/world.h"
#include "engine/protocol/control.pb.h"

namespace numoe::engine {

using backend::Device;

/// A range for each rank.
using Shares = std::vector<Range>;

inline Shares scaled(Shares shares, size_t factor) {
  for (Range& share : shares) share = share.scaled(factor);
  return shares;
}

struct HeadShares {
  Shares query_heads;
  Shares cached_heads;  ///< The KV heads that a rank's query heads read. Ranks may share one.
  Shares kv_rows;       ///< The rows of the K and V matrices that it computes. Ranks never share one.
};

struct ExpertShares {
  Shares experts;
  Shares hidden_rows;  ///< Of the gate and up matrices of each of a rank's experts.
  Shares output_rows;  ///< Of their down matrices.
};

/// Cuts `count` items at multiples of `granule`, so that the part that is largest for its capacity is as
/// small as it can be. Capacities that are all 0 count as equal.
Shares apportion(size_t count, std::span<const uint64_t> capacities, size_t granule = 1);

/// The tensor parallelism of some layers: their device, and which rank owns which rows, heads and experts.
/// Every placement is a Plan, not a code path.
///
/// The *team* runs the layers: all ranks, or those of one host. The *leads* keep the residual
/// stream, and so run norms, attention and routing: all of the team, or its first rank alone.
/// The *workers* own rows of the feed-forward and vocabulary matrices.
struct Plan {
  size_t ranks = 1;
  bool attention_on_coordinator = false;
  bool whole_experts = false;
  /// Only the coordinator has GPUs, so the others own nothing of their layers.
  Device device = Device::kCpu;
  Range team{0, ranks};
  std::vector<uint64_t> capacities = std::vector<uint64_t>(ranks, 1);  ///< Shares follow them.
  comm::Hosts hosts = {{0, ranks}};

  /// For the CPUs of a team. Its last ranks stay out of it if they have no capacity.
  static Plan of(const control::Load& load, const comm::Hosts& hosts, Range team);
  /// For the same layers on another device. What a GPU's layers leave to the CPUs has the coordinator as its
  /// lead.
  [[nodiscard]] Plan on(Device other) const;
  /// Where the output matrix goes, if this is the first team's.
  [[nodiscard]] Plan at_output(const control::Load& load) const;

  [[nodiscard]] Range first_rank() const { return {team.begin, team.begin + 1}; }
  [[nodiscard]] Range workers() const { return device == Device::kCpu ? team : first_rank(); }
  [[nodiscard]] Range leads() const { return attention_on_coordinator ? first_rank() : workers(); }

  [[nodiscard]] Shares rows_over_all(size_t rows) const;
  [[nodiscard]] Shares rows_over_leads(size_t rows) const;
  /// For a small matrix that each host computes for itself. Ranks on other hosts get none.
  [[nodiscard]] Shares rows_over_leads_on(Range host, size_t rows) const;
  [[nodiscard]] Shares heads_over_leads(size_t heads) const { return split_over(leads(), heads, 1); }
  [[nodiscard]] HeadShares heads(size_t query_heads, size_t kv_heads, size_t head_size) const;
  /// Divides the reading of caches that ranks share: the KV heads for which each rank reads one of `lanes`
  /// parts.
  [[nodiscard]] Shares readers_of_lane(const Shares& cached_heads, size_t lane, size_t lanes) const;
  [[nodiscard]] ExpertShares experts(size_t count, size_t hidden_width, size_t output_width) const;

  // Some ranks have, or need, all `count` columns of something, and the others none.
  [[nodiscard]] Shares whole_on_all(size_t count) const { return whole_on(workers(), count); }
  [[nodiscard]] Shares whole_on_leads_on(Range host, size_t count) const {
    return whole_on(leads().overlap(host), count);
  }
  [[nodiscard]] Shares whole_on_leads(size_t count) const { return whole_on(leads(), count); }
  [[nodiscard]] Shares whole_on_first_rank(size_t count) const { return whole_on(first_rank(), count); }
  [[nodiscard]] Shares whole_on_other_workers(size_t count) const;

 private:
  [[nodiscard]] Shares whole_on(Range owners, size_t count) const;
  [[nodiscard]] Shares split_over(Range owners, size_t count, size_t granule) const;
};

/// Neighbouring layers with one plan.
struct Stage {
  Plan plan;
  Range layers;
};

/// How many layers the cards were given in all.
size_t gpu_layer_count(const control::Load& load);

/// A stage for each team, in proportion to its capacity, then one for each card with layers. The last is at
/// the output. A layer that `follows_closely` stays on the host and the device of the one before.
std::vector<Stage> divide_layers(const control::Load& load, const comm::Hosts& hosts,
                                 const comm::Hosts& teams, size_t layers,
                                 FunctionRef<bool(size_t layer)> follows_closely);

/// The most tokens of a step that get logits.
inline size_t step_outputs(const control::Load& load) {
  return load.max_step_outputs() != 0 ? load.max_step_outputs() : load.max_step_tokens();
}

/// How many of a prompt's tokens go into each step. Hosts that are split by layer work on successive steps at
/// once, so each should get several.
inline size_t prompt_step_tokens(const control::Load& load, size_t prompt_tokens) {
  constexpr size_t kStepsPerTeam = 4;
  const size_t pipelined = std::max<size_t>(
      load.least_pipelined_tokens(), ceil_div(prompt_tokens, kStepsPerTeam * std::max(load.teams(), 1U)));
  return std::min<size_t>({prompt_tokens, load.max_step_tokens(), load.teams() > 1 ? pipelined : SIZE_MAX});
}

}  // namespace numoe::engine
