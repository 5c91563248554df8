#pragma once

#include <vector>

#include "base/range.h"

namespace numoe::comm {

/// The ranks of each host. Ranks are numbered host by host.
using Hosts = std::vector<Range>;

inline size_t host_index(const Hosts& hosts, size_t rank) {
  return static_cast<size_t>(std::ranges::upper_bound(hosts, rank, {}, &Range::end) - hosts.begin());
}

/// Treats runs of `ranks_each` ranks as separate hosts; 0 leaves them whole.
inline Hosts divide_hosts(const Hosts& hosts, size_t ranks_each) {
  if (ranks_each == 0) return hosts;
  Hosts parts;
  for (const Range host : hosts) {
    for (size_t first = host.begin; first < host.end; first += ranks_each)
      parts.push_back(host.overlap({first, first + ranks_each}));
  }
  return parts;
}

}  // namespace numoe::comm
