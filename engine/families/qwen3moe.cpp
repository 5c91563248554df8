// Qwen3 with softmax-routed experts in every layer, whose weights are normalised whatever the keys say.

#include "engine/blocks/attention/grouped_query_attention.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

Architecture qwen3moe(const Keys& keys, const Weights& weights) {
  const auto model = TransformerConfig::read(keys);
  const auto attention = AttentionConfig::read(keys, weights, {kernels::RopePairing::kHalfSplit});
  const auto moe = MoeConfig::read_softmax(keys);
  return {model, [=](const Weights& layer) {
            layer.require({"attn_q_norm", "attn_k_norm"});
            return plain_layer(model, layer, make_block<GroupedQueryAttention>(layer, attention),
                               make_block<MixtureOfExperts>(layer, moe));
          }};
}

}  // namespace numoe::engine
