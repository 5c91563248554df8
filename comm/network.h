#pragma once

#include <span>
#include <vector>

#include "base/counter.h"
#include "base/function_ref.h"
#include "comm/communicator.h"

namespace numoe::comm {

/// Messages to and from the ranks on other hosts.
class Network {
 public:
  /// Collective.
  Network(size_t world_size, size_t max_message_bytes);

  [[nodiscard]] const Communicator& communicator() const { return communicator_; }

  /// `bytes` must stay unchanged until `finish` returns.
  void start_send(size_t peer, std::span<const std::byte> bytes);
  /// Returns where the bytes will be once `finish` has returned.
  const std::byte* start_receive(size_t peer, size_t bytes);
  void finish(SpinTime spin);

  /// Waits for something else, while MPI goes on with messages that it has only buffered so far.
  void progress_until(FunctionRef<bool()> is_done, SpinTime spin);

 private:
  Communicator communicator_ = Communicator::of_world();
  size_t max_message_bytes_;
  std::vector<std::vector<std::byte>> inboxes_;
  std::vector<MPI_Request> requests_;
};

}  // namespace numoe::comm
