#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/blocks/block.h"
#include "engine/blocks/rms_norm.h"
#include "engine/blocks/vocabulary.h"
#include "engine/load/keys.h"

namespace numoe::engine {

/// x += attention(attention_norm(x)), then x += ffn(ffn_norm(x)).
struct Layer {
  RmsNorm attention_norm;
  std::unique_ptr<Block> attention;
  RmsNorm ffn_norm;
  std::unique_ptr<Block> ffn;
  std::optional<RmsNorm> after_attention = {};  ///< Of the branch, before it is added.
  std::optional<RmsNorm> after_ffn = {};
  float output_scale = 1;  ///< Of x itself.
};

struct TransformerConfig {
  size_t width;
  size_t layers;
  size_t draft_layers;  ///< Stored after the others, and no part of the forward pass.
  float norm_epsilon;
  float embedding_scale = 1;
  float branch_scale = 1;
  LogitShaping logits = {};

  static TransformerConfig read(const Keys& keys);

  [[nodiscard]] RmsNorm norm(const Weights& weights, const std::string& name) const {
    return {weights.vector(name, width), norm_epsilon};
  }
};

/// A layer whose norms have their usual names.
inline Layer plain_layer(const TransformerConfig& config, const Weights& weights,
                         std::unique_ptr<Block> attention, std::unique_ptr<Block> ffn) {
  return {config.norm(weights, "attn_norm"), std::move(attention), config.norm(weights, "ffn_norm"),
          std::move(ffn)};
}

/// A whole model, as far as this rank owns it.
class Transformer {
 public:
  Transformer(const Weights& weights, const TransformerConfig& config,
              FunctionRef<Layer(const Weights& layer_weights, size_t index)> make_layer);

  [[nodiscard]] size_t vocabulary_size() const { return vocabulary_.size(); }

  /// Returns the logits of the batch's outputs, which are whole on the coordinator until the next pass.
  Rows forward(const Pass& pass);

 private:
  /// Neighbouring layers that are all on the CPUs or all on the GPU.
  struct Stage {
    Stage(const Weights& weights, size_t width)
        : residual(weights.workspace().rows("residual", width)),
          normalized(weights.workspace().rows("normalized", width)) {}

    std::vector<Layer> layers;
    Rows residual;
    Rows normalized;
  };

  /// The last stage goes on to the logits; another returns the residual.
  Rows run_stage(const Pass& pass, const Stage& stage, bool is_last);
  void add_branch(const Pass& pass, Rows branch, const std::optional<RmsNorm>& norm, float output_scale,
                  Rows residual) const;

  TransformerConfig config_;
  Vocabulary vocabulary_;
  RmsNorm output_norm_;
  Stage on_cpus_;
  Stage on_gpu_;  ///< Has no layers if there is none.
  gpu::Device* device_ = nullptr;
};

}  // namespace numoe::engine
