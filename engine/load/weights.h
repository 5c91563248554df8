#pragma once

#include <string>
#include <vector>

#include "engine/load/site.h"

namespace numoe::engine {

/// Where a matrix is in a file: a whole tensor, or some rows of one that fuses several matrices.
struct MatrixSource {
  std::string name;
  size_t depth;
  size_t tensor_rows;
  RowMap rows = rows_from(0);
};

/// The tensors of one layer, or those outside all layers. Names lack the layer's prefix and the ending.
class Weights {
 public:
  static constexpr const char* kUsualEnding = ".weight";

  explicit Weights(const Site& site) : site_(site) {}

  [[nodiscard]] Weights layer(size_t index) const;
  [[nodiscard]] size_t layer_index() const { return layer_; }
  /// Says that the tensors whose names start so play no part in the forward pass.
  void ignore(const std::string& start) const { site_.loader.ignore(prefix_ + start); }

  /// The same tensors, placed on the GPU if there is one.
  [[nodiscard]] Weights on_gpu() const;
  /// The same tensors, placed where the CPUs can read them.
  [[nodiscard]] Weights on_cpus() const;
  [[nodiscard]] bool is_on_gpu() const { return site_.plan.is_gpu; }
  /// Throws gpu::Unusable about a `feature` that the GPU lacks, if these are placed there.
  void require_cpus(std::string_view feature) const;

  [[nodiscard]] const Site& site() const { return site_; }
  [[nodiscard]] const Plan& plan() const { return site_.plan; }
  [[nodiscard]] Workspace& workspace() const { return site_.workspace; }
  /// It takes the host's memory only as it fills.
  [[nodiscard]] const Cache& add_cache(CacheShape shape) const {
    return site_.caches.add(std::move(shape), site_.cache_memory);
  }
  [[nodiscard]] Range own(const Shares& shares) const { return shares[site_.rank]; }

  [[nodiscard]] bool has(const std::string& name) const {
    return site_.loader.has(prefix_ + name + kUsualEnding);
  }
  [[nodiscard]] bool is_mtp_block() const { return has("nextn.eh_proj"); }
  /// For tensors that a block takes as optional, but without which a family would run wrongly.
  void require(std::initializer_list<const char*> names) const {
    for (const char* name : names) static_cast<void>(shape(name));
  }
  [[nodiscard]] gguf::Shape shape(const std::string& name) const {
    return site_.loader.find(prefix_ + name + kUsualEnding).shape;
  }

  /// All values of a small tensor, for a block that rearranges them.
  [[nodiscard]] std::vector<float> values(const std::string& name, const gguf::Shape& shape,
                                          const char* ending = kUsualEnding) const;
  /// Copies values into the memory of the weights.
  [[nodiscard]] std::span<const float> keep(std::span<const float> values) const;

  [[nodiscard]] std::span<const float> vector(const std::string& name, size_t size,
                                              const char* ending = kUsualEnding) const {
    return keep(values(name, size, ending));
  }
  /// Empty if the file has none.
  [[nodiscard]] std::span<const float> optional_vector(const std::string& name, size_t size,
                                                       const char* ending = kUsualEnding) const;

  /// With its bias and scale, if the file has them.
  [[nodiscard]] Matrix matrix(const MatrixSource& source, const Shares& rows) const;
  /// This rank's matrices out of a stack of `count`, which are experts or heads.
  [[nodiscard]] std::vector<Matrix> stack(const MatrixSource& source, size_t count, const Shares& matrices,
                                          const Shares& rows) const;
  /// The same for the transposes of the matrices' first `columns` rows, each whole.
  [[nodiscard]] std::vector<Matrix> transposed_stack(const MatrixSource& source, size_t count,
                                                     const Shares& matrices, size_t columns) const;

 private:
  using Reserve = FunctionRef<Matrix(const gguf::TensorInfo&, const RowMap&)>;

  Weights(const Site& site, std::string prefix, size_t layer)
      : site_(site), prefix_(std::move(prefix)), layer_(layer) {}

  /// The factor of each matrix in a stack, which NVFP4 tensors and Gemma's experts have beside them.
  [[nodiscard]] std::vector<float> scales(const std::string& name, size_t count) const;
  [[nodiscard]] std::vector<Matrix> reserve_stack(const MatrixSource& source, size_t count, Range matrices,
                                                  Reserve reserve) const;

  const Site& site_;
  std::string prefix_;
  size_t layer_ = 0;
};

}  // namespace numoe::engine
