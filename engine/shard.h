#pragma once

#include <optional>

#include "comm/control.pb.h"
#include "engine/blocks/transformer.h"
#include "engine/cache/snapshot.h"
#include "engine/handshake.h"

namespace numoe::engine {

/// One rank's part of a loaded model, with the memory that it lives in.
class Shard {
 public:
  /// Checks the file and lays the model out, but reads no matrix yet.
  Shard(const control::Load& load, const Agreement& agreement, node::ThreadPool& pool, comm::Group& group);
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;
  ~Shard() = default;

  /// See WeightLoader::read_matrices.
  void read_weights(bool keep_file_cached);
  [[nodiscard]] control::Measurement measure(const control::Measure& request);

  [[nodiscard]] const node::Arena& weight_memory() const { return weight_memory_; }
  [[nodiscard]] const node::Arena& cache_memory() const { return cache_memory_; }
  [[nodiscard]] Snapshots snapshots() { return {caches_, pages_, group_, pool_}; }

  void check(const control::Step& step) const { batch_->check(step); }
  /// Collective. See Transformer::forward.
  Rows run(const control::Step& step);

 private:
  kernels::KernelSet kernels_;
  node::ThreadPool& pool_;
  comm::Group& group_;
  Plan plan_;
  node::Arena weight_memory_;
  node::Arena cache_memory_;
  node::Arena scratch_memory_;
  PageTable pages_;
  Caches caches_;
  std::optional<gguf::ModelFile> file_;  ///< Until the weights are read, as is the loader.
  std::optional<WeightLoader> loader_;
  std::optional<Transformer> model_;
  std::optional<Batch> batch_;
  std::optional<Products> products_;
};

}  // namespace numoe::engine
