// The dense Qwen models. Qwen2 has Q, K and V biases and Qwen3 has Q/K norms, which the tensors show.

#include "engine/blocks/attention/grouped_query_attention.h"
#include "engine/blocks/ffn/gated_ffn.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

Architecture qwen(const Keys& keys, const Weights& weights) {
  const auto model = TransformerConfig::read(keys);
  const auto attention = AttentionConfig::read(keys, weights, {kernels::RopePairing::kHalfSplit});
  return {model, [=](const Weights& layer) {
            if (keys.architecture() == "qwen3") layer.require({"attn_q_norm", "attn_k_norm"});
            return plain_layer(model, layer, make_block<GroupedQueryAttention>(layer, attention),
                               make_block<GatedFfn>(layer, model.width));
          }};
}

}  // namespace numoe::engine
