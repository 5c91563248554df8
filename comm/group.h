#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "base/counter.h"
#include "base/executor.h"
#include "base/pulse.h"
#include "base/units.h"
#include "comm/stream.h"
#include "comm/world.h"

namespace numoe::comm {

class HostWindow;
class Network;

struct GroupOptions {
  size_t slot_bytes = kMiB;   ///< What one round moves from one rank. Longer exchanges take several.
  size_t ranks_per_host = 0;  ///< Treats runs of this many ranks as separate hosts; 0 leaves hosts whole.
};

/// The ranks, exchanging through shared memory within a host and through MPI between hosts.
/// Everything but the accessors is collective: all ranks call it in the same order with the same shapes.
class Group {
 public:
  /// The `pulse` shows when this rank waits for others.
  Group(const World& world, Pulse& pulse, GroupOptions options);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  [[nodiscard]] size_t rank() const { return rank_; }
  [[nodiscard]] size_t size() const { return size_; }
  void set_spin_time(SpinTime spin) { spin_time_ = spin; }

  /// Gives every rank the columns that it needs. Returns at once if each already has them.
  /// Cost: a round for each `slot_bytes` of the largest share. In a round a rank copies its share once,
  /// raises one flag, and copies out what it needs; a rank on another host gets the share as one message.
  void exchange(Transfers transfers, Executor& threads);
  void exchange(std::initializer_list<Transfer> transfers, Executor& threads) {
    exchange(Transfers(transfers), threads);
  }

  /// Replaces `message` by that of rank `from`. Allocates only if `message` has too little capacity.
  void broadcast(std::string& message, size_t from = 0);

  /// Returns every rank's message.
  std::vector<std::string> all_gather(const std::string& message);

 private:
  /// The part of one rank's stream that the current round carries.
  struct Arrival {
    size_t writer;
    Range part;
    const std::byte* bytes;
  };

  void post(Transfers transfers, Range part, Executor& threads);
  void collect(Transfers transfers, Range window, Executor& threads);
  void wait_for_post(size_t peer, uint32_t round);

  Pulse& pulse_;
  size_t rank_;
  size_t size_;
  size_t slot_bytes_;
  SpinTime spin_time_ = kSpinOnSharedCpu;
  bool spans_hosts_ = false;
  uint32_t round_ = 0;
  std::unique_ptr<Network> network_;
  std::unique_ptr<HostWindow> window_;
  std::vector<size_t> stream_bytes_;
  std::vector<Arrival> arrivals_;
  std::vector<Range> broadcast_has_;
  std::vector<Range> broadcast_needs_;
};

}  // namespace numoe::comm
