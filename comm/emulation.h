#pragma once

#include <atomic>
#include <chrono>
#include <random>

namespace numoe::comm {

/// A link to imitate between hosts. Times are in seconds.
struct EmulatedLink {
  double latency = 0;
  double jitter = 0;            ///< Each message takes up to this much longer, evenly spread.
  double bytes_per_second = 0;  ///< Of each host, each way; 0 is no limit.

  bool operator==(const EmulatedLink&) const = default;
  [[nodiscard]] bool is_on() const { return *this != EmulatedLink{}; }
};

/// On the clock that all processes of a machine share.
inline int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Until when a host's imagined adapter is busy. Its ranks share it.
struct Adapter {
  std::atomic<int64_t> sending_until{0};
  std::atomic<int64_t> receiving_until{0};
};

/// Works out when messages would arrive. Nothing holds a sender up, so its work overlaps with the delay.
class Emulator {
 public:
  Emulator(const EmulatedLink& link, Adapter& adapter, size_t seed)
      : link_(link), adapter_(adapter), random_(seed) {}

  /// When the first byte of a message that is sent now arrives.
  int64_t depart(size_t bytes, int64_t now) {
    const double seconds = link_.latency + link_.jitter * std::uniform_real_distribution()(random_);
    return occupy(adapter_.sending_until, now, bytes) + std::llround(seconds * 1e9);
  }
  /// When its last byte does.
  int64_t arrive(size_t bytes, int64_t first_byte) {
    return occupy(adapter_.receiving_until, first_byte, bytes) + length(bytes);
  }

 private:
  [[nodiscard]] int64_t length(size_t bytes) const {
    return link_.bytes_per_second == 0
               ? 0
               : std::llround(static_cast<double>(bytes) / link_.bytes_per_second * 1e9);
  }

  /// Returns when the message's turn begins.
  int64_t occupy(std::atomic<int64_t>& busy_until, int64_t wanted, size_t bytes) const {
    if (link_.bytes_per_second == 0) return wanted;
    int64_t before = busy_until.load();
    while (!busy_until.compare_exchange_weak(before, std::max(before, wanted) + length(bytes))) {
    }
    return std::max(before, wanted);
  }

  EmulatedLink link_;
  Adapter& adapter_;
  std::mt19937_64 random_;
};

}  // namespace numoe::comm
