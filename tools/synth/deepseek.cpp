// DeepSeek-V4 Flash.

#include "tools/synth/parts.h"

namespace numoe::tools {
namespace {

constexpr size_t kV4Width = 4096;
constexpr size_t kV4ExpertWidth = 2048;
constexpr CompressedAttentionShape kV4{.heads = 64,
                                       .head_size = 512,
                                       .query_rank = 1024,
                                       .output_groups = 8,
                                       .output_rank = 1024,
                                       .index_heads = 64,
                                       .index_size = 128};
constexpr size_t kV4HashLayers = 3;

void add_v4_keys(const ShapeKeys& keys, const ShapeSizes& sizes) {
  constexpr size_t kRootOfSoftplus = 4;
  keys.add_attention({.heads = kV4.heads, .kv_heads = 1, .head_size = kV4.head_size});
  keys.add_counts({{"context_length", 1048576},
                   {"embedding_length", kV4Width},
                   {"expert_feed_forward_length", kV4ExpertWidth},
                   {"expert_shared_count", 1},
                   {"expert_gating_func", kRootOfSoftplus},
                   {"hash_layer_count", kV4HashLayers},
                   {"attention.q_lora_rank", kV4.query_rank},
                   {"attention.sliding_window", 128},
                   {"attention.output_group_count", kV4.output_groups},
                   {"attention.output_lora_rank", kV4.output_rank},
                   {"attention.indexer.head_count", kV4.index_heads},
                   {"attention.indexer.key_length", kV4.index_size},
                   {"attention.indexer.top_k", 512},
                   {"rope.dimension_count", 64},
                   {"nextn_predict_layers", sizes.draft_layers}});
  keys.add_floats({{"attention.layer_norm_rms_epsilon", 1e-6},
                   {"expert_weights_scale", 1.5},
                   {"rope.freq_base", 1e4},
                   {"attention.compress_rope_freq_base", 160000}});
  keys.add_flag("expert_weights_norm", true);
  keys.add_yarn(16, 65536);
  keys.add_hyper_connections(sizes.layers + sizes.draft_layers);
}

void describe_v4_flash(RandomModel& model, const ShapeSizes& sizes) {
  const ShapeKeys keys(model, "deepseek4", "DeepSeek-V4-Flash", sizes);
  add_v4_keys(keys, sizes);
  std::vector<int32_t> ratios;
  add_transformer(model, sizes, kV4Width, [&](const LayerParts& layer, size_t index) {
    const bool is_draft = index >= sizes.layers;
    const size_t sparse_or_not = index % 2 == 0 ? 4 : 128;
    const size_t ratio = index < 2 || is_draft ? 0 : sparse_or_not;
    ratios.push_back(static_cast<int32_t>(ratio));
    layer.add_hyper_connection("hc_attn");
    layer.add_norm("attn_norm.weight");
    layer.add_compressed_attention(kV4, ratio);
    layer.add_hyper_connection("hc_ffn");
    layer.add_norm("ffn_norm.weight");
    layer.add_router(sizes.experts);
    if (index < kV4HashLayers && !is_draft) {
      layer.add_choices("ffn_gate_tid2eid.weight", {sizes.active_experts, sizes.vocabulary}, sizes.experts);
    } else {
      layer.add_constant("exp_probs_b.bias", sizes.experts, 0);
    }
    layer.add_experts(kV4ExpertWidth, sizes.experts);
    layer.add_shared_expert(kV4ExpertWidth);
  });
  keys.add_integers("attention.compress_ratios", ratios);
  LayerParts(model, kV4Width).add_hyper_connection("output_hc", false);
}

}  // namespace

const ModelShape kV4FlashShape{
    "deepseek-v4-flash",
    {.layers = 43, .dense_layers = 0, .experts = 256, .active_experts = 6, .vocabulary = 129280},
    describe_v4_flash,
    /*has_mtp_block=*/true,
    /*layer_period=*/4};

}  // namespace numoe::tools
