// MiniMax-M2, whose later releases have the same shape.

#include "tools/synth/parts.h"

namespace numoe::tools {
namespace {

void describe_minimax(RandomModel& model, const ShapeSizes& sizes) {
  constexpr size_t kModelWidth = 3072;
  constexpr size_t kHidden = 1536;
  constexpr AttentionShape kHeads{.heads = 48, .kv_heads = 8, .head_size = 128, .has_head_norms = false};
  const ShapeKeys keys(model, "minimax-m2", "MiniMax-M2", sizes);
  keys.add_attention(kHeads);
  keys.add_counts({{"context_length", 196608},
                   {"embedding_length", kModelWidth},
                   {"feed_forward_length", kHidden},
                   {"expert_feed_forward_length", kHidden},
                   {"expert_gating_func", kSigmoidGating},
                   {"rope.dimension_count", 64}});
  keys.add_floats({{"attention.layer_norm_rms_epsilon", 1e-6}, {"rope.freq_base", 5e6}});
  add_transformer(model, sizes, kModelWidth, [&](const LayerParts& layer, size_t /*index*/) {
    layer.add_norm("attn_norm.weight");
    layer.add_attention(kHeads);
    layer.add_constant("attn_q_norm.weight", kHeads.heads * kHeads.head_size, 1);
    layer.add_constant("attn_k_norm.weight", kHeads.kv_heads * kHeads.head_size, 1);
    layer.add_norm("ffn_norm.weight");
    layer.add_router(sizes.experts);
    layer.add_constant("exp_probs_b.bias", sizes.experts, 0);
    layer.add_experts(kHidden, sizes.experts);
  });
}

}  // namespace

const ModelShape kMiniMaxShape{
    "minimax-m2",
    {.layers = 62, .dense_layers = 0, .experts = 256, .active_experts = 8, .vocabulary = 200064},
    describe_minimax,
    /*has_mtp_block=*/false};

}  // namespace numoe::tools
