// GLM-4.5, 4.5-Air, 4.6 and 4.7: a few dense layers, then sigmoid-routed experts beside a shared one.

#include "engine/blocks/attention/grouped_query_attention.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

Architecture glm4moe(const Keys& keys, const Weights& weights) {
  const auto model = TransformerConfig::read(keys);
  const auto attention = AttentionConfig::read(keys, weights, {kernels::RopePairing::kHalfSplit});
  const auto moe = MoeConfig::read(keys, Score::kSigmoid);
  const size_t dense_layers = keys.count("leading_dense_block_count");
  return {model, [=](const Weights& layer) {
            return plain_layer(model, layer, make_block<GroupedQueryAttention>(layer, attention),
                               layer.layer_index() < dense_layers ? make_block<GatedFfn>(layer, model.width)
                                                                  : make_block<MixtureOfExperts>(layer, moe),
                               "post_attention_norm");
          }};
}

}  // namespace numoe::engine
