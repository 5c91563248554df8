#pragma once

#include <optional>

#include "engine/blocks/transformer.h"
#include "engine/offload/gpu_memory.h"
#include "engine/offload/offload.h"
#include "node/arena.h"

namespace numoe::engine {

/// One rank's part of a model, checked against the file and given its places in memory. No matrix is read
/// yet.
struct Layout {
  /// The rank for which a model is laid out.
  struct Owner {
    size_t rank;
    size_t ranks;
    size_t threads;
    std::vector<unsigned> nodes;
    gpu::Device* device;  ///< See Offload.
    bool warns;
  };

  Layout(const control::Load& load, const Owner& owner);
  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;
  ~Layout() = default;

  Plan plan;
  size_t step_outputs;
  node::Arena weight_memory;
  node::Arena cache_memory;
  node::Arena scratch_memory;
  GpuMemory gpu_memory;
  Workspace workspace;
  Workspace gpu_workspace;
  PageTable pages;
  Caches caches;
  std::optional<gguf::ModelFile> file;  ///< Until the weights are read, as is the loader.
  std::optional<WeightLoader> loader;
  std::optional<Offload> offload;
  std::optional<Transformer> model;
};

}  // namespace numoe::engine
