#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace numoe::node {

/// The operating system's CPU numbers, ascending.
using CpuList = std::vector<unsigned>;

struct Core {
  CpuList cpus;  ///< More than one with Hyper-Threading.
  unsigned node = 0;
};

/// A host as plain data, so that placement can be worked out for one that isn't there.
struct Topology {
  std::vector<Core> cores;
  std::map<unsigned, uint64_t> node_bytes;  ///< Only nodes that have memory.
  size_t cpu_quota = SIZE_MAX;              ///< How many CPUs the control group may keep busy.
};

}  // namespace numoe::node
