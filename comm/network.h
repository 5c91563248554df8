#pragma once

#include <span>
#include <vector>

#include "base/counter.h"
#include "comm/communicator.h"

namespace numoe::comm {

/// Messages to and from the ranks on other hosts. Their bytes must be left alone until they are finished.
class Network {
 public:
  /// Collective.
  explicit Network(const World& world);

  void start_send(size_t peer, std::span<const std::byte> bytes);
  void start_receive(size_t peer, std::span<std::byte> bytes);
  void finish_sends(SpinTime spin) { finish(sends_, spin); }
  void finish_receives(SpinTime spin) { finish(receives_, spin); }

  /// Waits for a neighbour, while MPI goes on with messages that it has only buffered so far.
  void wait_until(Counter& counter, uint32_t target, SpinTime spin);

 private:
  static void finish(std::vector<MPI_Request>& requests, SpinTime spin);

  Communicator communicator_;
  std::vector<MPI_Request> sends_;
  std::vector<MPI_Request> receives_;
};

}  // namespace numoe::comm
