// Llama and its many relatives. With experts, it is Mixtral.

#include "engine/blocks/attention/grouped_attention.h"
#include "engine/blocks/ffn/routed_experts.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

Transformer llama(const Keys& keys, const Weights& weights) {
  const auto model = TransformerConfig::read(keys);
  const auto attention = AttentionConfig::read(keys, weights, kernels::RopePairing::kAdjacent);
  const bool is_dense = keys.count("expert_count") == 0;
  return {weights, model, [&](const Weights& layer, size_t /*index*/) {
            return plain_layer(model, layer, make_block<GroupedAttention>(layer, attention),
                               is_dense ? make_block<GatedFfn>(layer, model.width)
                                        : make_block<RoutedExperts>(layer, RouterConfig::read_softmax(keys)));
          }};
}

}  // namespace numoe::engine
