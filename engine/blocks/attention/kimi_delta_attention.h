#pragma once

#include <array>
#include <optional>

#include "engine/blocks/attention/flash_attention.h"

namespace numoe::engine {

struct KimiDeltaConfig : backend::DeltaShape {
  size_t width;
  size_t heads;
  float norm_epsilon;
  float least_log_decay;  ///< See backend::DeltaRule.

  /// That of all models that have one.
  static constexpr float kUsualLeastLogDecay = -5;

  /// The bound is for files that lack its key.
  static KimiDeltaConfig read(const Keys& keys, float usual_least_log_decay);
  /// Whether a layer of a hybrid model has this kind of attention.
  static bool is_in(const Keys& keys, const Weights& layer) {
    return !layer.is_mtp_block() &&
           keys.layer(layer.layer_index()).count("attention.head_count_kv", std::nullopt) == 0;
  }
};

/// Kimi delta attention (KDA): DeltaNet with a decay for each channel of a key. The decays have a low rank,
/// and so has the gate, unless the file has "ssm_g". Ranks own whole heads.
///
/// Exchanges: the input, if the leads divide the tokens; the low-rank projections; then those of HeadOutput.
class KimiDeltaAttention final : public Block {
 public:
  KimiDeltaAttention(const Weights& weights, const KimiDeltaConfig& config);

  const Activations& apply(const Pass& pass, Activations& input) override;
  [[nodiscard]] const Matrix& first_matrix() const override { return channels_[0]; }

 private:
  Shares heads_;
  Shares columns_;
  std::array<Matrix, 3> channels_;  ///< Query, key and value.
  Matrix strength_;
  GatheredProduct decay_latent_;
  Matrix decay_;
  std::optional<GatheredProduct> gate_latent_;
  Matrix gate_;
  Projections projections_;
  HeadOutput output_;
  backend::DeltaRule rule_;
  Readers readers_;  ///< Of the input.
};

}  // namespace numoe::engine
