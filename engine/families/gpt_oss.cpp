// gpt-oss 120b and 20b: sliding and full attention in turn, both with sinks, and experts with biases.

#include "engine/blocks/attention/grouped_query_attention.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {

// No key gives the clamp, the layers that slide, or YaRN's fractional bounds.
Architecture gpt_oss(const Keys& keys, const Weights& weights) {
  const auto model = TransformerConfig::read(keys);
  const auto full = AttentionConfig::read(
      keys, weights, {.pairing = kernels::RopePairing::kHalfSplit, .rounds_yarn_bounds = false});
  auto sliding = full;
  sliding.window = keys.size("attention.sliding_window");
  auto moe = MoeConfig::read_softmax(keys);
  moe.glu = {kernels::Glu::Kind::kGptOss, 7};
  return {model, [=](const Weights& layer) {
            layer.require({"attn_sinks"});
            return plain_layer(
                model, layer,
                make_block<GroupedQueryAttention>(layer, layer.layer_index() % 2 == 0 ? sliding : full),
                make_block<MixtureOfExperts>(layer, moe), "post_attention_norm");
          }};
}

}  // namespace numoe::engine
