#include "launch/front/free_memory.h"

#include <algorithm>

namespace numoe::launch {

uint64_t MemoryPool::part(const HostedModel& model, uint64_t whole) const {
  if (nodes.empty() || model.nodes.empty()) return whole;
  const auto common =
      std::ranges::count_if(model.nodes, [&](unsigned node) { return std::ranges::count(nodes, node) != 0; });
  return whole * static_cast<uint64_t>(common) / model.nodes.size();
}

FreeMemory::FreeMemory(const node::Topology& without_models) : host_{without_models.free_bytes} {
  for (const auto& [number, memory] : without_models.nodes)
    nodes_.emplace(number, Estimate{memory.free_bytes});
}

void FreeMemory::correct(Estimate& estimate, const MemoryPool& free, uint64_t capacity,
                         const std::vector<Taken>& taken) {
  uint64_t least = free.bytes;
  uint64_t most = free.bytes;
  for (const Taken& own : taken) {
    least += free.part(*own.model, own.least);
    most += free.part(*own.model, own.most);
  }
  estimate.likely = std::min({std::max(estimate.likely, least), most, capacity});
  estimate.highest = std::max(estimate.highest, estimate.likely);
  estimate.at_best = std::min(estimate.highest, most);
}

void FreeMemory::correct(const node::Topology& now, const std::vector<Taken>& taken) {
  correct(host_, {{}, now.free_bytes}, UINT64_MAX, taken);
  for (auto& [number, estimate] : nodes_) {
    const auto& memory = now.nodes.at(number);
    correct(estimate, {{number}, memory.free_bytes}, memory.bytes, taken);
  }
}

uint64_t FreeMemory::sum(const std::vector<unsigned>& nodes, uint64_t Estimate::*figure) const {
  uint64_t bytes = 0;
  for (const unsigned node : nodes) bytes += nodes_.at(node).*figure;
  return nodes.empty() ? host_.*figure : std::min(bytes, host_.*figure);
}

}  // namespace numoe::launch
