#include "comm/host_memory.h"

#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/units.h"
#include "comm/communicator.h"

namespace numoe::comm {

HostMemory::HostMemory(const World& world, Range host, size_t bytes) {
  int failure = 0;
  const auto attach = [&](int segment) {
    if (segment >= 0) mapping_ = map_segment(segment);
    if (!mapping_) failure = errno;
  };
  int own_segment = -1;
  if (world.rank() == host.begin) {
    own_segment = create_segment(bytes);
    attach(own_segment);
    if (own_segment >= 0) release_segment(own_segment);
  }
  const Communicator all(world);
  std::vector<int> segments(world.size());
  MPI_Allgather(&own_segment, 1, MPI_INT, segments.data(), 1, MPI_INT, all.handle());
  if (world.rank() != host.begin && segments[host.begin] >= 0) attach(segments[host.begin]);
  MPI_Allreduce(MPI_IN_PLACE, &failure, 1, MPI_INT, MPI_MAX, all.handle());
  if (failure == 0) return;
  throw Error(
      "the ranks of a host cannot share {} of memory ({}); start them in one IPC namespace, raise the "
      "sysctls kernel.shmmax and kernel.shmall, or lower -ub",
      format_bytes(bytes), std::strerror(failure));
}

}  // namespace numoe::comm
