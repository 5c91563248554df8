#pragma once

// Which cores and cards each of a front's models gets. It is a pure function, as a plan is.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "node/topology.h"

namespace numoe::launch {

struct Tenant {
  double work = 0;           ///< Forecast seconds of a usual request, for all its replicas. 0 if unknown.
  uint64_t bytes = 0;        ///< Of its weights and buffers, likewise.
  bool is_resident = false;  ///< It is meant to run beside the others.
  bool takes_cards = true;
  // Where it was told to run.
  std::vector<unsigned> nodes = {};
  std::optional<std::vector<uint32_t>> cards = {};
};

struct Seat {
  node::CpuList cpus;
  std::vector<uint32_t> cards;
};

/// Threads that spin must not share cores, but cores that are set aside idle with their model. So residents
/// get their own, in proportion to their work: whole nodes, or cores of one. So do the lightest of the
/// others, as long as that leaves the heaviest three quarters of the cores and all can be loaded at once. The
/// rest share its seat, and so does any that would otherwise lack memory.
///
/// Cards go to the heaviest first, until they hold it. `most_loaded` is 0 for no limit.
std::vector<Seat> assign_seats(const node::Topology& topology, std::span<const Tenant> tenants,
                               std::span<const uint64_t> card_bytes, size_t most_loaded);

/// Only the cores among the `cpus`, and their nodes.
node::Topology with_only(node::Topology topology, const node::CpuList& cpus);

}  // namespace numoe::launch
