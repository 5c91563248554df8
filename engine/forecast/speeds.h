#pragma once

#include "base/executor.h"
#include "comm/control.pb.h"
#include "kernels/kernel_set.h"
#include "node/arena.h"

namespace numoe::engine {

/// The bytes a second at which the threads read the memory, each as `streams` side by side.
double measure_read_bandwidth(const node::Arena& memory, const kernels::KernelSet& kernels, Executor& pool,
                              size_t streams);

/// Measures how fast a rank's threads read its memory and multiply, in about two seconds.
class Speedometer {
 public:
  /// Takes and fills memory on the rank's nodes.
  Speedometer(Executor& pool, const kernels::KernelSet& kernels, const control::Resources& resources);

  /// By the kernels themselves, since decode reads slower than a bare stream where memory is nearly
  /// saturated.
  /// Their rows have a `depth` like the model's.
  [[nodiscard]] control::Speeds measure(size_t depth) const;
  /// Of bare streams.
  [[nodiscard]] double bandwidth() const;

 private:
  struct Trial {
    const char* format;
    size_t depth;
    size_t tokens;
    double seconds;
  };

  /// Returns what the threads get through in a second.
  [[nodiscard]] Work rate(Executor& threads, const Trial& trial) const;

  Executor& pool_;
  const kernels::KernelSet& kernels_;
  node::Arena memory_;
  std::span<std::byte> filled_;
};

}  // namespace numoe::engine
