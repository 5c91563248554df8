#pragma once

#include "engine/blocks/embedding.h"
#include "engine/blocks/layer_stack.h"
#include "engine/blocks/output_head.h"
#include "engine/load/keys.h"

namespace numoe::engine {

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
struct Transformer {
  using LayerTest = FunctionRef<bool(size_t index)>;

  /// A layer `follows_closely` if it takes more than the residual from the one before, and so must be on its
  /// host.
  Transformer(
      const Weights& weights, const TransformerConfig& model,
      FunctionRef<Layer(const Weights& layer_weights, size_t index)> make_layer,
      LayerTest follows_closely = [](size_t /*index*/) { return false; });

  /// Returns the logits of the batch's outputs, which are whole on the coordinator until the next pass.
  Rows forward(const Pass& pass);

  [[nodiscard]] size_t vocabulary_size() const { return head.size(); }

  TransformerConfig config;
  Embedding embedding;
  OutputHead head;
  RmsNorm output_norm;
  LayerStack stack;
  std::optional<Layer> draft_layer;  ///< That of the MTP block, if the site asks for it.
};

}  // namespace numoe::engine
