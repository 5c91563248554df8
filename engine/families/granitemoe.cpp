// Granite 3 MoE: Mixtral with four constant multipliers.

#include "engine/blocks/attention/grouped_attention.h"
#include "engine/blocks/ffn/routed_experts.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

Transformer granitemoe(const Keys& keys, const Weights& weights) {
  auto model = TransformerConfig::read(keys);
  model.embedding_scale = keys.factor("embedding_scale", 1.0F);
  model.branch_scale = keys.factor("residual_scale", 1.0F);
  model.logits.scale = 1 / keys.factor("logit_scale", 1.0F);

  auto attention = AttentionConfig::read(keys, weights, kernels::RopePairing::kAdjacent);
  attention.scale = keys.factor("attention.scale", attention.scale);
  if (!keys.flag("rope.scaling.finetuned", true)) attention.rope = nullptr;

  const auto router = RouterConfig::read_softmax(keys);
  return {weights, model, [&](const Weights& layer, size_t /*index*/) {
            return plain_layer(model, layer, make_block<GroupedAttention>(layer, attention),
                               make_block<RoutedExperts>(layer, router));
          }};
}

}  // namespace numoe::engine
