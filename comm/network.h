#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/counter.h"
#include "comm/communicator.h"
#include "comm/emulation.h"

namespace numoe::comm {

/// Messages to and from the ranks on other hosts. Their bytes must be left alone until they are finished.
class Network {
 public:
  /// Collective.
  explicit Network(const World& world);

  /// All ranks must change it between the same two messages.
  void emulate(const EmulatedLink& link, Adapter& adapter);

  void start_send(size_t peer, std::span<const std::byte> bytes);
  void start_receive(size_t peer, std::span<std::byte> bytes);
  void finish_sends(SpinTime spin) { finish(sends_, spin); }
  void finish_receives(SpinTime spin);

  /// Waits for a neighbour, while MPI goes on with messages that it has only buffered so far.
  void wait_until(Counter& counter, uint32_t target, SpinTime spin);

 private:
  static void finish(std::vector<MPI_Request>& requests, SpinTime spin);
  void keep_going() const;
  void hold_back_receives(SpinTime spin);

  /// Travels beside an emulated message.
  struct Stamp {
    int64_t sent;
    int64_t first_byte;
  };
  struct Expected {
    size_t peer;
    size_t bytes;
  };

  const World& world_;
  Communicator communicator_;
  std::vector<MPI_Request> sends_;
  std::vector<MPI_Request> receives_;
  std::optional<Emulator> emulator_;
  std::vector<Stamp> sent_stamps_;  ///< By peer.
  std::vector<Stamp> received_stamps_;
  std::vector<Expected> expected_;
};

}  // namespace numoe::comm
