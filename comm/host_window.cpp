#include "comm/host_window.h"

#include <cstring>
#include <memory>

namespace numoe::comm {
namespace {

constexpr size_t kPageBytes = 4096;

}  // namespace

HostWindow::HostWindow(const Communicator& host, size_t world_rank, size_t world_size, size_t slot_bytes)
    : slot_bytes_(slot_bytes), outboxes_(world_size) {
  const size_t outbox_bytes = sizeof(Counter) + 2 * slot_bytes;
  // Open MPI does not align a rank's part to pages, and pages are what is placed on a node.
  const size_t padded_bytes = outbox_bytes + 2 * kPageBytes;
  void* start = nullptr;
  MPI_Win_allocate_shared(static_cast<MPI_Aint>(padded_bytes), 1, MPI_INFO_NULL, host.handle(), &start,
                          &window_);

  int host_size = 0;
  MPI_Comm_size(host.handle(), &host_size);
  std::vector<uint64_t> members(static_cast<size_t>(host_size));
  const uint64_t own = world_rank;
  MPI_Allgather(&own, 1, MPI_UINT64_T, members.data(), 1, MPI_UINT64_T, host.handle());
  for (size_t member = 0; member < members.size(); ++member) {
    MPI_Aint bytes = 0;
    int unit = 0;
    MPI_Win_shared_query(window_, static_cast<int>(member), &bytes, &unit, &start);
    size_t room = padded_bytes;
    outboxes_[members[member]] = static_cast<std::byte*>(std::align(kPageBytes, outbox_bytes, start, room));
  }

  std::memset(outboxes_[world_rank], 0, outbox_bytes);
  new (outboxes_[world_rank]) Counter;
  MPI_Barrier(host.handle());
}

HostWindow::~HostWindow() { MPI_Win_free(&window_); }

}  // namespace numoe::comm
