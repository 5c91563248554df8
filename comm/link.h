#pragma once

#include "comm/group.h"

namespace numoe::comm {

/// A round of an exchange takes the latency, and the time for the most bytes that any rank or host gets.
struct Link {
  double latency;  ///< In seconds.
  double bytes_per_second;

  [[nodiscard]] double seconds(size_t rounds, size_t bytes) const {
    return latency * static_cast<double>(rounds) + static_cast<double>(bytes) / bytes_per_second;
  }
};

/// What an exchange asks of the links.
struct Traffic {
  size_t longest_stream = 0;  ///< 0 if it drops out.
  size_t rank_bytes = 0;      ///< The most that a rank copies out of shared memory.
  size_t host_bytes = 0;      ///< The most that a host sends or receives.
  std::vector<size_t> sent;   ///< By each host to others.
  std::vector<size_t> received;

  static Traffic of(Transfers transfers, const Hosts& hosts);
};

/// Collective. Times gathers of all ranks, so with several hosts it finds the link between them.
Link measure_link(Group& group, Executor& threads);

}  // namespace numoe::comm
