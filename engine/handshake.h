#pragma once

#include <string>

#include "comm/group.h"
#include "kernels/instruction_sets.h"
#include "node/machine.h"
#include "node/seat.h"

namespace numoe::control {
class Load;
}

namespace numoe::engine {

/// What the ranks settle among themselves before they load a model.
struct Agreement {
  std::string host;
  node::Seat seat;
  uint64_t node_bytes;  ///< All the memory of the seat's nodes; 0 if unknown.
  kernels::InstructionSet instruction_set;
};

/// The CPUs that this rank may use: its binding, widened if that is only mpirun's default.
/// Ask before any thread is pinned.
node::CpuList permitted_cpus(const node::Machine& machine);

/// Collective. If it throws an Error, it does so on every rank.
Agreement shake_hands(const comm::World& world, comm::Group& group, const node::Machine& machine,
                      const node::CpuList& permitted, const control::Load& load);

}  // namespace numoe::engine
