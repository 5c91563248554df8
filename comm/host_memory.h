#pragma once

#include <cstddef>

#include "base/mapping.h"
#include "comm/world.h"

namespace numoe::comm {

/// Zeroed memory that the ranks of one host share. A page lands on the node of the rank that touches it
/// first.
///
/// It is a System V segment. An MPI window would lie in /dev/shm, and a container's is too small for the
/// activations of a step.
class HostMemory {
 public:
  /// Collective over the world. Throws an Error on all ranks or on none.
  HostMemory(const World& world, Range host, size_t bytes);

  [[nodiscard]] std::byte* data() const { return mapping_.get(); }

 private:
  Mapping mapping_;
};

}  // namespace numoe::comm
