#pragma once

#include <cstdint>
#include <vector>

#include "base/counter.h"
#include "comm/communicator.h"

namespace numoe::comm {

/// Memory shared by the ranks of one host. Each has an outbox there that only it writes: a count of the
/// rounds that it has posted, and two slots, which the rounds use in turn.
class HostWindow {
 public:
  /// Collective. An outbox lands on the node where its rank runs now.
  HostWindow(const Communicator& host, size_t world_rank, size_t world_size, size_t slot_bytes);
  HostWindow(const HostWindow&) = delete;
  HostWindow& operator=(const HostWindow&) = delete;
  ~HostWindow();

  [[nodiscard]] bool includes(size_t rank) const { return outboxes_[rank] != nullptr; }
  [[nodiscard]] Counter& rounds_posted(size_t rank) const {
    return *reinterpret_cast<Counter*>(outboxes_[rank]);
  }
  [[nodiscard]] std::byte* slot(size_t rank, uint32_t round) const {
    return outboxes_[rank] + sizeof(Counter) + round % 2 * slot_bytes_;
  }

 private:
  MPI_Win window_ = MPI_WIN_NULL;
  size_t slot_bytes_;
  std::vector<std::byte*> outboxes_;  ///< By world rank; null for ranks on other hosts.
};

}  // namespace numoe::comm
