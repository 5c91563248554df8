#include "node/topology.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"

namespace numoe::node {

std::string format_list(std::span<const unsigned> numbers) {
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
  }
  return text;
}

Topology Topology::x3950() {
  constexpr unsigned kSockets = 8;
  constexpr unsigned kCoresEach = 18;
  constexpr unsigned kCores = kSockets * kCoresEach;
  Topology topology;
  for (unsigned core = 0; core < kCores; ++core)
    topology.cores.push_back({{core, core + kCores}, core / kCoresEach});
  for (unsigned node = 0; node < kSockets; ++node) topology.nodes[node] = {128 * kGiB};
  return topology;
}

CpuList Topology::cpus() const {
  CpuList all;
  for (const Core& core : cores) all.insert(all.end(), core.cpus.begin(), core.cpus.end());
  std::ranges::sort(all);
  return all;
}

std::vector<unsigned> Topology::usable_nodes() const {
  std::vector<unsigned> usable;
  for (const auto& [node, memory] : nodes) {
    if (std::ranges::count(cores, node, &Core::node) != 0) usable.push_back(node);
  }
  return usable;
}

Topology Topology::confined_to(std::span<const unsigned> kept) const {
  const std::vector<unsigned> usable = usable_nodes();
  for (const unsigned node : kept) {
    if (std::ranges::count(usable, node) == 0)
      throw Error("there is no NUMA node {} with memory and CPUs to use; give --numa-nodes some of {}", node,
                  format_list(usable));
  }
  const auto is_dropped = [&](unsigned node) { return !kept.empty() && std::ranges::count(kept, node) == 0; };
  Topology confined = *this;
  std::erase_if(confined.cores, [&](const Core& core) { return is_dropped(core.node); });
  std::erase_if(confined.nodes, [&](const auto& node) { return is_dropped(node.first); });
  return confined;
}

}  // namespace numoe::node
