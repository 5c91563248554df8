#pragma once

#include "engine/blocks/attention/delta_net.h"
#include "engine/blocks/attention/grouped_query_attention.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

/// What Qwen's families since Qwen3-Next share: a few gated DeltaNet layers to each one of gated attention,
/// and experts beside a shared one that has a gate.
struct QwenHybrid {
  QwenHybrid(const Keys& keys, const Weights& weights, bool has_experts)
      : model(TransformerConfig::read(keys)),
        interval(keys.size("full_attention_interval", 4)),
        // Where head counts are lists, only the values of attention layers mean anything.
        attention_keys(keys.layer(std::min(interval, model.layers) - 1)),
        attention(AttentionConfig::read(attention_keys, weights, {kernels::RopePairing::kHalfSplit})),
        delta_net(DeltaNetConfig::read(keys)) {
    attention.is_gated = true;
    if (has_experts) moe = MoeConfig::read_softmax(keys);
  }

  [[nodiscard]] std::unique_ptr<Block> make_attention(const Weights& layer) const {
    if ((layer.layer_index() + 1) % interval != 0 && !layer.is_mtp_block())
      return make_block<DeltaNet>(layer, delta_net);
    layer.require({"attn_q_norm", "attn_k_norm"});
    if (attention.indexer) layer.require({"indexer.q_norm"});
    return make_block<GroupedQueryAttention>(layer, attention);
  }

  [[nodiscard]] std::unique_ptr<Block> make_ffn(const Weights& layer) const {
    if (!moe) return make_block<GatedFfn>(layer, model.width);
    layer.require({"ffn_down_shexp", "ffn_gate_inp_shexp"});
    return make_block<MixtureOfExperts>(layer, *moe);
  }

  /// With the usual residual.
  [[nodiscard]] Architecture plain() const {
    return {model, [parts = *this](const Weights& layer) {
              return plain_layer(parts.model, layer, parts.make_attention(layer), parts.make_ffn(layer),
                                 "post_attention_norm");
            }};
  }

  TransformerConfig model;
  size_t interval;
  Keys attention_keys;
  AttentionConfig attention;
  DeltaNetConfig delta_net;
  std::optional<MoeConfig> moe;
};

}  // namespace numoe::engine
