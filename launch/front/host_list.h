#pragma once

#include <vector>

#include "comm/mpirun.h"
#include "launch/options/options.h"

namespace numoe::launch {

struct ListedHost {
  std::string name;
  size_t ranks = 0;         ///< 0 leaves it open.
  size_t slots = SIZE_MAX;  ///< The most ranks that it gets unasked.
};

/// The hosts of --hosts or --hostfile, or none.
std::vector<ListedHost> list_hosts(const HostOptions& options);

/// Gives each host its ranks: as listed, or a like part of a `total` that is not 0, or its `natural` number.
std::vector<comm::HostRanks> deal_ranks(std::span<const ListedHost> hosts, std::span<const size_t> natural,
                                        size_t total);

}  // namespace numoe::launch
