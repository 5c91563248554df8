// gpt-oss, whose two sizes differ only in their layers and experts.

#include "tools/synth/parts.h"

namespace numoe::tools {
namespace {

void describe_gpt_oss(RandomModel& model, const ShapeSizes& sizes) {
  constexpr size_t kModelWidth = 2880;  // Of the experts too.
  constexpr AttentionShape kHeads{
      .heads = 64, .kv_heads = 8, .head_size = 64, .has_biases = true, .has_head_norms = false};
  const ShapeKeys keys(model, "gpt-oss", "gpt-oss", sizes);
  keys.add_attention(kHeads);
  keys.add_counts({{"context_length", 131072},
                   {"embedding_length", kModelWidth},
                   {"feed_forward_length", kModelWidth},
                   {"expert_feed_forward_length", kModelWidth},
                   {"attention.sliding_window", 128}});
  keys.add_floats({{"attention.layer_norm_rms_epsilon", 1e-5}, {"rope.freq_base", 150000}});
  keys.add_yarn(32, 4096);
  add_transformer(model, sizes, kModelWidth, [&](const LayerParts& layer, size_t /*index*/) {
    layer.add_norm("attn_norm.weight");
    layer.add_attention(kHeads);
    layer.add_constant("attn_output.bias", kModelWidth, 0);
    layer.add_constant("attn_sinks.weight", kHeads.heads, 0);
    layer.add_norm("post_attention_norm.weight");
    layer.add_router(sizes.experts);
    layer.add_constant("ffn_gate_inp.bias", sizes.experts, 0);
    layer.add_experts(kModelWidth, sizes.experts);
    for (const char* biases : {"ffn_gate_exps.bias", "ffn_up_exps.bias", "ffn_down_exps.bias"})
      layer.add_values(biases, std::vector<float>(kModelWidth * sizes.experts),
                       gguf::Shape{kModelWidth, sizes.experts});
  });
}

}  // namespace

const ModelShape kGptOssSmallShape{
    "gpt-oss-20b",
    {.layers = 24, .dense_layers = 0, .experts = 32, .active_experts = 4, .vocabulary = 201088},
    describe_gpt_oss,
    /*has_mtp_block=*/false,
    /*layer_period=*/2};
const ModelShape kGptOssLargeShape{
    "gpt-oss-120b",
    {.layers = 36, .dense_layers = 0, .experts = 128, .active_experts = 4, .vocabulary = 201088},
    describe_gpt_oss,
    /*has_mtp_block=*/false,
    /*layer_period=*/2};

}  // namespace numoe::tools
