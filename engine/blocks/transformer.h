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
  using LayerTest = FunctionRef<bool(size_t index)>;

  /// A layer `follows_closely` if it takes more than the residual from the one before, and so must be on its
  /// host.
  Transformer(
      const Weights& weights, const TransformerConfig& config,
      FunctionRef<Layer(const Weights& layer_weights, size_t index)> make_layer,
      LayerTest follows_closely = [](size_t /*index*/) { return false; });

  [[nodiscard]] size_t vocabulary_size() const { return vocabulary_.size(); }
  /// The layers of which a rank has a share on its CPUs.
  [[nodiscard]] Range layers_of(size_t rank) const;

  /// Returns the logits of the batch's outputs, which are whole on the coordinator until the next pass.
  /// If there are none, a rank returns as soon as its own layers are done.
  Rows forward(const Pass& pass);

 private:
  /// Neighbouring layers that one team runs, or the GPU. The other ranks pass through them owning nothing.
  struct Stage {
    Stage(const Weights& weights, size_t width, Range own_layers);

    Plan plan;
    gpu::Device* device;
    Range layers;
    Shares sent_columns;
    Shares needed_columns;
    Rows residual;
    Rows normalized;
  };

  static Rows hand_over(const Pass& pass, const Stage& from, const Stage& to, Rows residual);
  Rows run_layers(const Pass& pass, const Stage& stage, Rows residual);
  void add_branch(const Pass& pass, Rows branch, const std::optional<RmsNorm>& norm, float output_scale,
                  Rows residual) const;

  TransformerConfig config_;
  Vocabulary vocabulary_;
  RmsNorm output_norm_;
  std::vector<Layer> layers_;
  /// The first has the embedding. The last has the output, so it is the GPU or the first team again.
  std::vector<Stage> stages_;
};

}  // namespace numoe::engine
