// MiniMax-M2 to M2.7: sigmoid-routed experts in every layer, and norms of Q and K that take all heads at
// once.

#include "engine/blocks/attention/grouped_query_attention.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

Architecture minimax_m2(const Keys& keys, const Weights& weights) {
  const auto model = TransformerConfig::read(keys);
  auto attention = AttentionConfig::read(keys, weights, {kernels::RopePairing::kHalfSplit});
  attention.normalizes_over_heads = true;
  auto moe = MoeConfig::read(keys, Score::kSigmoid);
  moe.normalize = true;  // No key says so.
  return {model, [=](const Weights& layer) {
            return plain_layer(model, layer, make_block<GroupedQueryAttention>(layer, attention),
                               make_block<MixtureOfExperts>(layer, moe));
          }};
}

}  // namespace numoe::engine
