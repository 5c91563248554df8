#pragma once

#include <cstdint>
#include <vector>

#include "base/counter.h"
#include "comm/communicator.h"
#include "comm/emulation.h"

namespace numoe::comm {

/// Memory shared by the ranks of one host. Each has a part there that only it writes: an outbox for its own
/// stream, and an inbox for each rank on another host that it *relays* for. A box is two slots, which the
/// rounds use in turn.
class HostWindow {
 public:
  /// Collective. A rank's part lands on the node where it runs now.
  HostWindow(const World& world, Range host, size_t slot_bytes);
  HostWindow(const HostWindow&) = delete;
  HostWindow& operator=(const HostWindow&) = delete;
  ~HostWindow();

  /// The rank of a host that receives a distant writer's stream for it.
  static size_t relay_on(Range host, size_t writer) { return host.begin + writer % host.size(); }
  static size_t slots_per_rank(Range host, size_t world_size) {
    return 2 * (1 + (host.size() == world_size ? 0 : ceil_div(world_size, host.size())));
  }

  [[nodiscard]] Counter& rounds_posted(size_t rank) const { return flags(rank).posted; }
  [[nodiscard]] Counter& rounds_relayed(size_t rank) const { return flags(rank).relayed; }
  /// The rounds in which the writer's slot has been filled.
  [[nodiscard]] Counter& rounds_arrived(size_t writer) const {
    return host_.contains(writer) ? rounds_posted(writer) : rounds_relayed(relay_on(host_, writer));
  }
  [[nodiscard]] Adapter& adapter() const { return flags(host_.begin).adapter; }
  /// Where this host has the stream of a writer on any host.
  [[nodiscard]] std::byte* slot(size_t writer, uint32_t round) const;

 private:
  struct Flags {
    Counter posted;
    Counter relayed;
    Adapter adapter;  ///< The first rank's is the host's, and the exception: all write it.
  };

  [[nodiscard]] Flags& flags(size_t rank) const {
    return *reinterpret_cast<Flags*>(parts_[rank - host_.begin]);
  }

  MPI_Win window_ = MPI_WIN_NULL;
  Range host_;
  size_t slot_bytes_;
  std::vector<std::byte*> parts_;
};

}  // namespace numoe::comm
