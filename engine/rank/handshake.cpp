#include "engine/rank/handshake.h"

#include <set>

#include "base/error.h"
#include "comm/mpirun.h"
#include "comm/shared_memory.h"
#include "engine/planning/hardware.h"
#include "engine/protocol/messages.h"
#include "engine/rank/weight_sharing.h"
#include "node/shortfalls.h"

namespace numoe::engine {
namespace {

using control::Hello;

Hello introduce(const node::CpuList& permitted) {
  Hello hello;
  hello.mutable_permitted_cpus()->Add(permitted.begin(), permitted.end());
  for (const kernels::InstructionSet& set : kernels::supported_instruction_sets())
    hello.add_instruction_sets(std::string(set.name));
  return hello;
}

/// All ranks must run the same arithmetic, since each repeats the norms and the choice of experts.
kernels::InstructionSet common_instruction_set(const std::vector<Hello>& hellos, const control::Load& load) {
  const std::string& wanted = load.instruction_set();
  std::vector<std::string_view> common;
  for (const kernels::InstructionSet& set : kernels::supported_instruction_sets()) {
    const auto has_it = [&](const Hello& hello) {
      return std::ranges::count(hello.instruction_sets(), set.name) != 0;
    };
    // Timing decides whether an expert runs on the CPUs or on the GPU, so both must give the same bits.
    if (!std::ranges::all_of(hellos, has_it) || (load.has_gpu() && !set.is_exact)) continue;
    if (wanted.empty() || wanted == set.name) return set;
    common.push_back(set.name);
  }
  throw Error("the ranks cannot run '{}' kernels{}; give --kernels one of: {}", wanted,
              load.has_gpu() ? " beside a GPU" : "", fmt::join(common, ", "));
}

/// The kept weights of a load's own model are as good as free, since it takes or replaces them. Returns the
/// bytes of the other idle ones.
uint64_t reclaim_kept_weights(const control::Load& load, node::Topology& topology) {
  uint64_t others = 0;
  for (const node::KeptSlice& slice : node::list_kept_slices()) {
    if (slice.is_in_use) continue;
    if (!load.keeps_weights() || slice.label.model != kept_name_of(load.model_path())) {
      others += slice.bytes;
      continue;
    }
    if (slice.label.nodes.empty()) topology.free_bytes += slice.bytes;
    for (const unsigned node : slice.label.nodes) {
      if (!topology.nodes.contains(node)) continue;
      topology.nodes[node].free_bytes += slice.bytes / slice.label.nodes.size();
      topology.free_bytes += slice.bytes / slice.label.nodes.size();
    }
  }
  return others;
}

}  // namespace

node::CpuList permitted_cpus(const node::Machine& machine) {
  return machine.cpus_of_process(comm::process_with_permitted_cpus());
}

std::vector<control::Resources> describe_bindings(const node::Topology& topology,
                                                  std::span<const node::Binding> bindings,
                                                  const std::string& host) {
  std::vector<control::Resources> all;
  for (const node::Binding& binding : bindings) {
    control::Resources& own = all.emplace_back();
    std::set<unsigned> cpus;
    for (const node::CpuList& thread : binding.threads) cpus.insert(thread.begin(), thread.end());
    const auto sharers = static_cast<double>(std::ranges::count(
        bindings, binding.threads[0], [](const node::Binding& other) { return other.threads[0]; }));
    const double cores = static_cast<double>(binding.cores) / sharers;
    own.set_host(host);
    own.mutable_cpus()->Add(cpus.begin(), cpus.end());
    own.mutable_nodes()->Add(binding.nodes.begin(), binding.nodes.end());
    own.set_threads(static_cast<uint32_t>(binding.threads.size()));
    own.set_cores(std::min<double>(cores, own.threads()));
    const size_t usable =
        std::min(binding.cores, even_share(topology.cpu_quota, bindings.size(), all.size() - 1).size());
    if (!binding.shares_cpus && usable > own.threads())
      own.set_idle_cores(static_cast<uint32_t>(usable - own.threads()));
    for (const unsigned node : binding.nodes) {
      own.set_node_free_bytes(own.node_free_bytes() + topology.nodes.at(node).free_bytes);
      // A node with few usable cores still has all its channels.
      const auto guests = std::ranges::count_if(
          bindings, [&](const node::Binding& other) { return std::ranges::count(other.nodes, node) != 0; });
      own.set_sockets(own.sockets() + 1 / (topology.nodes_per_socket * static_cast<double>(guests)));
    }
    if (binding.nodes.empty()) own.set_sockets(1 / static_cast<double>(bindings.size()));
    own.set_host_free_bytes(topology.free_bytes);
    *own.mutable_speeds() = usual_speeds(own);
  }
  for (const std::string& line : node::find_shortfalls(topology, bindings)) all[0].add_shortfalls(line);
  return all;
}

Handshake shake_hands(const comm::World& world, comm::Group& group, const node::Machine& machine,
                      const node::CpuList& permitted, const control::Load& load) {
  const std::vector<Hello> hellos = control::all_gather(group, introduce(permitted));
  const Range host = world.neighbours();
  std::vector<node::CpuList> neighbours;
  for (size_t rank = host.begin; rank < host.end; ++rank)
    neighbours.emplace_back(hellos[rank].permitted_cpus().begin(), hellos[rank].permitted_cpus().end());
  node::Topology topology = machine.topology().confined_to(control::as_span(load.numa_nodes()));
  const uint64_t kept_bytes = reclaim_kept_weights(load, topology);
  const std::vector<node::Binding> bindings =
      node::assign_bindings(topology, neighbours, load.threads_per_host());

  const size_t own = world.rank() - host.begin;
  Handshake handshake{bindings[own], describe_bindings(topology, bindings, world.host_of(world.rank()))[own],
                      common_instruction_set(hellos, load)};
  handshake.resources.set_kept_bytes(kept_bytes);
  handshake.resources.set_instruction_set(std::string(handshake.instruction_set.name));
  if (const std::string line = comm::shared_memory_shortfall(); !line.empty() && own == 0 && world.size() > 1)
    handshake.resources.add_shortfalls(line);
  return handshake;
}

}  // namespace numoe::engine
