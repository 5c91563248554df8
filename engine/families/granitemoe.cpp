// Granite 3 MoE: Mixtral with four constant multipliers.

#include "engine/blocks/attention/grouped_query_attention.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

Architecture granitemoe(const Keys& keys, const Weights& weights) {
  auto model = TransformerConfig::read(keys);
  model.embedding_scale = keys.factor("embedding_scale", 1.0F);
  model.branch_scale = keys.factor("residual_scale", 1.0F);
  model.logits.scale = 1 / keys.factor("logit_scale", 1.0F);

  auto attention = AttentionConfig::read(keys, weights, {kernels::RopePairing::kAdjacent});
  attention.scale = keys.factor("attention.scale", attention.scale);
  if (!keys.flag("rope.scaling.finetuned", true)) attention.rope = nullptr;

  const auto moe = MoeConfig::read_softmax(keys);
  return {model, [=](const Weights& layer) {
            return plain_layer(model, layer, make_block<GroupedQueryAttention>(layer, attention),
                               make_block<MixtureOfExperts>(layer, moe));
          }};
}

}  // namespace numoe::engine
