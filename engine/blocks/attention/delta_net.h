#pragma once

#include "engine/blocks/attention/flash_attention.h"

namespace numoe::engine {

struct DeltaNetConfig : backend::DeltaShape {
  size_t width;
  size_t heads;
  float norm_epsilon;
  /// Whether the file has the first value head of every key head, then the second of each, and so on.
  /// Otherwise it has those of a key head together.
  bool tiles_values = false;
  kernels::Activation gate_activation = kernels::Activation::kSilu;

  static DeltaNetConfig read(const Keys& keys);
};

/// Gated DeltaNet, a linear attention: a matrix of state for each value head, which every token updates.
/// Ranks own whole heads. Exchanges: those of HeadOutput.
class DeltaNet final : public Block {
 public:
  DeltaNet(const Weights& weights, const DeltaNetConfig& config);

  const Activations& apply(const Pass& pass, Activations& input) override;
  [[nodiscard]] const Matrix& first_matrix() const override { return channels_; }

 private:
  Shares shares_;
  Matrix channels_;
  std::vector<Matrix> rates_;
  Matrix gate_;
  HeadOutput output_;
  backend::DeltaRule rule_;
  Readers readers_;  ///< Of the input.
};

}  // namespace numoe::engine
