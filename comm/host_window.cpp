#include "comm/host_window.h"

#include <cstring>
#include <memory>

namespace numoe::comm {
namespace {

constexpr size_t kPageBytes = 4096;

}  // namespace

HostWindow::HostWindow(const World& world, Range host, size_t slot_bytes)
    : host_(host), slot_bytes_(slot_bytes) {
  const Communicator neighbours(world, host.begin);
  const size_t part_bytes = sizeof(Flags) + slots_per_rank(host, world.size()) * slot_bytes;
  // Open MPI does not align a rank's part to pages, and pages are what is placed on a node.
  const size_t padded_bytes = part_bytes + 2 * kPageBytes;
  void* start = nullptr;
  MPI_Win_allocate_shared(static_cast<MPI_Aint>(padded_bytes), 1, MPI_INFO_NULL, neighbours.handle(), &start,
                          &window_);
  for (size_t member = 0; member < host.size(); ++member) {
    MPI_Aint bytes = 0;
    int unit = 0;
    MPI_Win_shared_query(window_, static_cast<int>(member), &bytes, &unit, &start);
    size_t room = padded_bytes;
    parts_.push_back(static_cast<std::byte*>(std::align(kPageBytes, part_bytes, start, room)));
  }

  std::byte* own = parts_[world.rank() - host.begin];
  std::memset(own, 0, part_bytes);
  new (own) Flags;
  MPI_Barrier(neighbours.handle());
}

HostWindow::~HostWindow() { MPI_Win_free(&window_); }

std::byte* HostWindow::slot(size_t writer, uint32_t round) const {
  const bool is_near = host_.contains(writer);
  const size_t box = is_near ? 0 : 1 + writer / host_.size();
  return parts_[(is_near ? writer : relay_on(host_, writer)) - host_.begin] + sizeof(Flags) +
         (2 * box + round % 2) * slot_bytes_;
}

}  // namespace numoe::comm
