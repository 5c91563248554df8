#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "engine/protocol/control.pb.h"

namespace numoe::coordinator {

/// Of times, in seconds.
struct Histogram {
  static constexpr std::array kBounds{0.001, 0.002, 0.005, 0.01, 0.015, 0.02,  0.03,  0.05,
                                      0.075, 0.1,   0.15,  0.2,  0.3,   0.5,   1.0,   2.0,
                                      5.0,   10.0,  20.0,  50.0, 100.0, 200.0, 500.0, 1000.0};

  void add(double seconds, size_t times = 1) {
    counts[static_cast<size_t>(std::ranges::lower_bound(kBounds, seconds) - kBounds.begin())] += times;
    sum += seconds * static_cast<double>(times);
  }

  std::array<size_t, kBounds.size() + 1> counts{};  ///< Up to each bound, and above the last.
  double sum = 0;
};

/// What a scheduler is doing, and has done.
struct Status {
  struct Slot {
    bool is_busy = false;
    size_t tokens = 0;  ///< In the KV cache.
    size_t prompt_tokens = 0;
    size_t generated_tokens = 0;
  };

  struct Totals {
    size_t steps = 0;
    size_t runs = 0;
    size_t prompt_tokens = 0;  ///< Without the cached ones.
    size_t cached_tokens = 0;
    size_t cache_hits = 0;  ///< Requests with any cached token.
    size_t generated_tokens = 0;
    size_t drafted_tokens = 0;
    size_t accepted_tokens = 0;
    size_t undrafted_tokens = 0;  ///< See Outcome.
    size_t preemptions = 0;
    double prompt_seconds = 0;
    double generation_seconds = 0;
  };

  std::vector<Slot> slots;
  size_t waiting = 0;
  size_t saved_bytes = 0;
  Totals totals;
  Histogram queue;
  Histogram first_token;
  Histogram token;
  std::vector<control::Measurement> ranks;
  double measured_at = 0;  ///< In seconds since the load. While idle, the ranks' figures stand still.
};

}  // namespace numoe::coordinator
