#pragma once

#include <string>
#include <vector>

#include "engine/cache/kv_cache.h"
#include "engine/load/weight_loader.h"
#include "engine/load/workspace.h"
#include "engine/plan.h"

namespace numoe::engine {

/// What this rank offers the blocks of a model while they are built.
struct Site {
  const Plan& plan;
  size_t rank;
  size_t threads;
  WeightLoader& loader;
  Workspace& workspace;
  node::Arena& cache_memory;
  size_t cache_pages;
  const CacheType& key_type;
  const CacheType& value_type;
};

/// Where a matrix is in a file: a whole tensor, or some rows of one that fuses several matrices.
struct MatrixSource {
  std::string name;
  size_t depth;
  size_t tensor_rows;
  size_t first_row = 0;
};

/// The tensors of one layer, or those outside all layers. Names lack the layer's prefix and ".weight".
class Weights {
 public:
  explicit Weights(const Site& site) : site_(site) {}

  [[nodiscard]] Weights layer(size_t index) const;
  void ignore_all() const { site_.loader.ignore(prefix_); }

  [[nodiscard]] const Site& site() const { return site_; }
  [[nodiscard]] const Plan& plan() const { return site_.plan; }
  [[nodiscard]] Workspace& workspace() const { return site_.workspace; }
  [[nodiscard]] Range own(const Shares& shares) const { return shares[site_.rank]; }

  [[nodiscard]] bool has(const std::string& name) const {
    return site_.loader.has(prefix_ + name + ".weight");
  }
  [[nodiscard]] gguf::Shape shape(const std::string& name) const {
    return site_.loader.find(prefix_ + name + ".weight").shape;
  }

  [[nodiscard]] std::span<const float> vector(const std::string& name, size_t size) const;
  /// Empty if the file has none.
  [[nodiscard]] std::span<const float> optional_vector(const std::string& name, size_t size) const;
  /// Empty if the file has none.
  [[nodiscard]] std::span<const float> bias(const std::string& name, size_t size) const;

  /// With its bias, if the file has one.
  [[nodiscard]] Matrix matrix(const MatrixSource& source, const Shares& rows) const;
  /// This rank's experts out of a stack of `count`.
  [[nodiscard]] std::vector<Matrix> experts(const MatrixSource& source, size_t count, const Shares& experts,
                                            const Shares& rows) const;

 private:
  const Site& site_;
  std::string prefix_;
};

}  // namespace numoe::engine
