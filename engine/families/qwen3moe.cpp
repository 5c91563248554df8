// Qwen3 with softmax-routed experts in every layer, whose weights are normalised whatever the keys say.

#include "engine/blocks/attention/grouped_attention.h"
#include "engine/blocks/ffn/routed_experts.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

Transformer qwen3moe(const Keys& keys, const Weights& weights) {
  const auto model = TransformerConfig::read(keys);
  const auto attention = AttentionConfig::read(keys, weights, kernels::RopePairing::kHalfSplit);
  const auto router = RouterConfig::read_softmax(keys);
  return {weights, model, [&](const Weights& layer, size_t /*index*/) {
            layer.require({"attn_q_norm", "attn_k_norm"});
            return plain_layer(model, layer, make_block<GroupedAttention>(layer, attention),
                               make_block<RoutedExperts>(layer, router));
          }};
}

}  // namespace numoe::engine
