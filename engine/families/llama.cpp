// Llama and its many relatives. With experts, it is Mixtral.

#include "engine/blocks/attention/grouped_query_attention.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

Architecture llama(const Keys& keys, const Weights& weights) {
  const auto model = TransformerConfig::read(keys);
  const auto attention = AttentionConfig::read(keys, weights, {kernels::RopePairing::kAdjacent});
  const bool is_dense = keys.count("expert_count") == 0;
  return {model, [=](const Weights& layer) {
            return plain_layer(model, layer, make_block<GroupedQueryAttention>(layer, attention),
                               is_dense ? make_block<GatedFfn>(layer, model.width)
                                        : make_block<MixtureOfExperts>(layer, MoeConfig::read_softmax(keys)));
          }};
}

}  // namespace numoe::engine
