#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>

#include "node/topology.h"

struct hwloc_topology;

namespace numoe::node {

/// Reads what `lstopo FILE.xml` wrote on any host.
Topology read_topology(const std::filesystem::path& xml);

/// This host, as far as its cpuset lets us use it.
class Machine {
 public:
  Machine();

  [[nodiscard]] Topology topology() const;
  [[nodiscard]] CpuList cpus_of_process(pid_t process) const;
  void bind_this_thread(const CpuList& cpus) const;

 private:
  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> hwloc_;
};

}  // namespace numoe::node
