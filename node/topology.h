#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace numoe::node {

/// The operating system's CPU numbers, ascending.
using CpuList = std::vector<unsigned>;

/// CPUs or nodes as the kernel writes them: "0-17,144-161".
std::string format_list(std::span<const unsigned> numbers);

struct Core {
  CpuList cpus;  ///< More than one with Hyper-Threading.
  unsigned node = 0;
};

struct NodeMemory {
  uint64_t bytes = 0;
  uint64_t free_bytes = bytes;  ///< With what the kernel can reclaim, such as the page cache.
};

/// A host as plain data, so that placement can be worked out for one that isn't there.
struct Topology {
  std::vector<Core> cores;
  std::map<unsigned, NodeMemory> nodes;  ///< Only those that have memory.
  double nodes_per_socket = 1;  ///< Of those with memory and cores; below 1 if the BIOS interleaves sockets.
  size_t cpu_quota = SIZE_MAX;  ///< How many CPUs the control group may keep busy.
  uint64_t free_bytes = UINT64_MAX;  ///< On all nodes, within the control group's limit.

  /// The Lenovo x3950 X6: eight sockets of 18 cores and 128 GiB, whose second hardware threads start at 144.
  static Topology x3950();

  [[nodiscard]] CpuList cpus() const;
  /// Those with both memory and cores.
  [[nodiscard]] std::vector<unsigned> usable_nodes() const;
  /// Without the other nodes, unless `kept` is empty. Throws an Error for one that lacks memory or CPUs.
  [[nodiscard]] Topology confined_to(std::span<const unsigned> kept) const;
};

}  // namespace numoe::node
