#pragma once

// Before a job on several hosts, one process on each says how many ranks suit it. That also shows at once
// which host cannot be reached.

#include <optional>

#include "launch/front/host_list.h"

namespace numoe::launch {

/// One rank for each of this host's NUMA nodes, or each of those given.
size_t natural_rank_count(std::span<const unsigned> numa_nodes);

/// Returns the hosts with their ranks, this one first. `total` is as for deal_ranks.
std::vector<comm::HostRanks> take_census(std::span<const ListedHost> hosts,
                                         std::span<const unsigned> numa_nodes, size_t total,
                                         double most_seconds);

/// The other side. False unless these are the arguments that a census gives.
bool answer_census(std::span<const std::string> arguments);

}  // namespace numoe::launch
