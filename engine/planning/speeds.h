#pragma once

#include "base/executor.h"
#include "engine/protocol/control.pb.h"
#include "gguf/model_file.h"
#include "kernels/formats/weight_format.h"
#include "kernels/kernel_set.h"
#include "node/arena.h"

namespace numoe::engine {

/// The bytes a second at which the threads read the memory, each as `streams` side by side.
double measure_read_bandwidth(const node::Arena& memory, const kernels::KernelSet& kernels, Executor& pool,
                              size_t streams);

/// The matrices to time for a model: rows as long as its own, in the types that hold most of its weights.
control::Trials trials_for(const gguf::ModelFile& file);

/// Measures how fast a rank's threads read its memory and multiply, in a few seconds.
class Speedometer {
 public:
  /// Takes and fills memory on the rank's nodes.
  Speedometer(Executor& pool, const kernels::KernelSet& kernels, const control::Resources& resources);

  /// By the kernels themselves, since decode reads slower than a bare stream where memory is nearly
  /// saturated, and what a weight type costs differs between CPUs.
  [[nodiscard]] control::Speeds measure(const control::Trials& trials) const;
  /// Its `core_bytes` once more, for when no other rank is reading.
  [[nodiscard]] double core_bytes(const control::Trials& trials) const;
  /// The bytes a second of plain reading, with no arithmetic.
  [[nodiscard]] double bandwidth() const;

 private:
  struct Trial {
    const kernels::WeightFormat& format;
    size_t depth;
    size_t tokens;

    [[nodiscard]] double bytes_per_weight() const;
  };

  [[nodiscard]] double seconds_per_weight(Executor& threads, const Trial& trial) const;
  [[nodiscard]] double seconds_per_float_product() const;

  Executor& pool_;
  const kernels::KernelSet& kernels_;
  node::Arena memory_;
  std::span<std::byte> filled_;
};

}  // namespace numoe::engine
