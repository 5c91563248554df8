#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/blocks/attention/rope.h"
#include "engine/blocks/gathered_product.h"

namespace numoe::engine {

struct CompressorConfig {
  size_t size;            ///< Of a row.
  size_t ratio = 1;       ///< The positions that it stands for.
  bool overlaps = false;  ///< See backend::Pooling.
  // The names of its tensors. Without gates, a row is a plain mean.
  std::string values;
  std::string gates = {};
  std::string gate_biases = {};
  std::string norm;
  /// A LayerNorm applies to each token's values, and an RMSNorm to the row.
  bool has_layer_norm = false;
  float norm_epsilon;
  std::shared_ptr<Rope> rope = nullptr;  ///< For the last token of a row; see `rope_of_groups`.
  size_t rope_first = 0;

  /// The most that a file may ask for, since a sequence keeps the inputs of an unfinished row.
  static constexpr size_t kMostRatio = 1024;
};

/// Gives the last of `ratio` positions the rotation of the first.
inline std::shared_ptr<Rope> rope_of_groups(const Rope& rope, size_t ratio) {
  return std::make_shared<Rope>(rope.config().shifted(1 - static_cast<double>(ratio)));
}

/// Makes keys that all heads share from a layer's input, one for every `ratio` positions. Every lead caches
/// all.
class Compressor {
 public:
  /// It joins the block's `projections`.
  Compressor(const Weights& weights, const CompressorConfig& config, size_t width, Projections& projections);
  Compressor(const Compressor&) = delete;
  Compressor& operator=(const Compressor&) = delete;
  ~Compressor() = default;

  [[nodiscard]] const Cache& cache() const { return cache_; }
  /// Requires the projections' results.
  void store(const Pass& pass);

 private:
  std::shared_ptr<Rope> rope_;
  size_t rope_first_;
  GatheredProduct values_;
  std::optional<GatheredProduct> gates_;
  Norm token_norm_;
  const Cache& cache_;
  backend::Pooling pooling_{};
};

}  // namespace numoe::engine
