#pragma once

#include <functional>

#include "engine/blocks/layer_stack.h"
#include "engine/blocks/vocabulary.h"
#include "engine/load/keys.h"

namespace numoe::engine {

struct TransformerConfig {
  size_t width;
  size_t layers;
  size_t draft_layers;  ///< Stored after the others, and no part of the forward pass.
  float norm_epsilon;
  size_t streams = 1;  ///< Of the residual. Each starts as the embedding.
  float embedding_scale = 1;
  float branch_scale = 1;
  LogitShaping logits = {};

  static TransformerConfig read(const Keys& keys);

  [[nodiscard]] Norm norm(const Weights& weights, const std::string& name) const {
    return weights.norm(name, width, norm_epsilon);
  }
  [[nodiscard]] std::unique_ptr<Connection> connection(const Weights& weights,
                                                       const std::string& norm_name) const {
    return std::make_unique<PlainConnection>(norm(weights, norm_name), Norm{}, branch_scale);
  }
};

/// x += attention(attn_norm(x)), then x += ffn(ffn_norm(x)).
inline Layer plain_layer(const TransformerConfig& config, const Weights& weights,
                         std::unique_ptr<Block> attention, std::unique_ptr<Block> ffn,
                         const std::string& ffn_norm = "ffn_norm") {
  return {{config.connection(weights, "attn_norm"), std::move(attention)},
          {config.connection(weights, ffn_norm), std::move(ffn)}};
}

/// What a family says of a model.
struct Architecture {
  TransformerConfig config;
  /// It outlives the family's function, so it must capture by value. It also makes an MTP block's layer.
  std::function<Layer(const Weights& layer)> make_layer;
  /// Whether a layer takes more than the residual from the one before, and so must be on its host.
  std::function<bool(size_t index)> follows_closely = [](size_t /*index*/) { return false; };
  /// How the output matrix reads the residual.
  std::function<std::unique_ptr<StreamReader>(const Weights& weights)> make_exit =
      [model = config](const Weights& weights) { return model.connection(weights, "output_norm"); };
  /// If set, an MTP block has the model's streams, each going on from one of those, and leaves them so.
  /// Otherwise it has one, which goes on from the input of the output matrix.
  std::function<std::unique_ptr<StreamReader>(const Weights& block)> make_mtp_exit = nullptr;
};

/// A whole model, as far as this rank owns it.
struct Transformer {
  /// The weights are placed for the first of the `teams`.
  Transformer(const Weights& weights, const Architecture& architecture, const comm::Hosts& teams);

  /// Requires some tokens. Returns the logits of the batch's outputs, which are whole on the coordinator
  /// until the next pass.
  Rows forward(const Pass& pass);

  [[nodiscard]] size_t vocabulary_size() const { return head.size(); }

  TransformerConfig config;
  Embedding embedding;
  OutputHead head;
  std::unique_ptr<StreamReader> exit;
  LayerStack stack;
};

}  // namespace numoe::engine
