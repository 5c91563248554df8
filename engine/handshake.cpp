#include "engine/handshake.h"

#include "base/error.h"
#include "comm/control.pb.h"
#include "comm/messages.h"
#include "comm/mpirun.h"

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

}  // namespace

node::CpuList permitted_cpus(const node::Machine& machine) {
  return machine.cpus_of_process(comm::process_with_permitted_cpus());
}

Agreement shake_hands(const comm::World& world, comm::Group& group, const node::Machine& machine,
                      const node::CpuList& permitted, const control::Load& load) {
  const std::string host = world.host_of(world.rank());
  const std::vector<Hello> hellos = comm::all_gather(group, introduce(permitted));

  std::vector<node::CpuList> neighbours;
  size_t own_index = 0;
  for (size_t rank = 0; rank < hellos.size(); ++rank) {
    if (world.host_of(rank) != host) continue;
    if (rank == group.rank()) own_index = neighbours.size();
    neighbours.emplace_back(hellos[rank].permitted_cpus().begin(), hellos[rank].permitted_cpus().end());
  }
  const node::Topology topology = machine.topology();
  Agreement agreement{host, node::assign_seats(topology, neighbours, load.threads_per_host())[own_index], 0,
                      common_instruction_set(hellos, load)};
  for (const unsigned node : agreement.seat.nodes) agreement.node_bytes += topology.node_bytes.at(node);
  return agreement;
}

}  // namespace numoe::engine
