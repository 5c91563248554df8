// The GLM models share their FFN and differ in attention.

#include "tools/synth/parts.h"

namespace numoe::tools {
namespace {

struct GlmShape {
  size_t width;
  size_t dense_width;
  size_t expert_width;
  double expert_scale;
};

void add_common_keys(const ShapeKeys& keys, const GlmShape& glm, const ShapeSizes& sizes) {
  keys.add_counts({{"context_length", 202752},
                   {"embedding_length", glm.width},
                   {"feed_forward_length", glm.dense_width},
                   {"leading_dense_block_count", sizes.dense_layers},
                   {"expert_feed_forward_length", glm.expert_width},
                   {"expert_shared_count", 1},
                   {"expert_group_count", 1},
                   {"expert_group_used_count", 1},
                   {"expert_gating_func", kSigmoidGating}});
  keys.add_floats({{"attention.layer_norm_rms_epsilon", 1e-5},
                   {"rope.freq_base", 1e6},
                   {"expert_weights_scale", glm.expert_scale}});
  keys.add_flag("expert_weights_norm", true);
}

/// The models with latent attention differ only in these two sizes of it.
constexpr LatentAttentionShape latent_attention(size_t heads, size_t query_rank) {
  return {.heads = heads,
          .query_rank = query_rank,
          .latent_rank = 512,
          .plain_size = 192,
          .rotary_size = 64,
          .value_size = 256};
}

void add_ffn(const LayerParts& layer, size_t index, const GlmShape& glm, const ShapeSizes& sizes) {
  if (index < sizes.dense_layers) return layer.add_dense_ffn(glm.dense_width);
  layer.add_router(sizes.experts);
  layer.add_constant("exp_probs_b.bias", sizes.experts, 0);
  layer.add_experts(glm.expert_width, sizes.experts);
  layer.add_shared_expert(glm.expert_width);
}

void describe_glm_4_7(RandomModel& model, const ShapeSizes& sizes) {
  constexpr GlmShape kGlm{.width = 5120, .dense_width = 12288, .expert_width = 1536, .expert_scale = 2.5};
  constexpr AttentionShape kAttention{.heads = 96, .kv_heads = 8, .head_size = 128, .has_biases = true};

  const ShapeKeys keys(model, "glm4moe", "GLM-4.7", sizes);
  add_common_keys(keys, kGlm, sizes);
  keys.add_attention(kAttention);
  keys.add_counts(
      {{"rope.dimension_count", kAttention.head_size / 2}, {"nextn_predict_layers", sizes.draft_layers}});

  add_transformer(model, sizes, kGlm.width, [&](const LayerParts& layer, size_t index) {
    layer.add_norm("attn_norm.weight");
    layer.add_attention(kAttention);
    layer.add_norm("post_attention_norm.weight");
    add_ffn(layer, index, kGlm, sizes);
  });
}

void describe_glm_4_7_flash(RandomModel& model, const ShapeSizes& sizes) {
  constexpr GlmShape kGlm{.width = 2048, .dense_width = 10240, .expert_width = 1536, .expert_scale = 1.8};
  constexpr LatentAttentionShape kAttention = latent_attention(20, 768);

  const ShapeKeys keys(model, "deepseek2", "GLM-4.7-Flash", sizes);
  add_common_keys(keys, kGlm, sizes);
  keys.add_latent_attention(kAttention, sizes);
  keys.add_counts({{"attention.head_count_kv", 1}});
  if (sizes.draft_layers != 0) keys.add_counts({{"nextn_predict_layers", sizes.draft_layers}});

  add_transformer(model, sizes, kGlm.width, [&](const LayerParts& layer, size_t index) {
    layer.add_norm("attn_norm.weight");
    layer.add_latent_attention(kAttention);
    layer.add_norm("ffn_norm.weight");
    add_ffn(layer, index, kGlm, sizes);
  });
}

void describe_glm_5_1(RandomModel& model, const ShapeSizes& sizes) {
  constexpr GlmShape kGlm{.width = 6144, .dense_width = 12288, .expert_width = 2048, .expert_scale = 2.5};
  constexpr LatentAttentionShape kAttention = latent_attention(64, 2048);
  constexpr size_t kIndexerHeads = 32;
  constexpr size_t kIndexerHeadSize = 128;

  const ShapeKeys keys(model, "glm-dsa", "GLM-5.1", sizes);
  add_common_keys(keys, kGlm, sizes);
  keys.add_latent_attention(kAttention, sizes);
  keys.add_counts({{"attention.head_count_kv", 1}});
  keys.add_counts({{"attention.indexer.head_count", kIndexerHeads},
                   {"attention.indexer.key_length", kIndexerHeadSize},
                   {"attention.indexer.top_k", 2048},
                   {"nextn_predict_layers", sizes.draft_layers}});

  add_transformer(model, sizes, kGlm.width, [&](const LayerParts& layer, size_t index) {
    layer.add_norm("attn_norm.weight");
    layer.add_latent_attention(kAttention);
    layer.add_indexer(kAttention.query_rank, kIndexerHeads, kIndexerHeadSize);
    layer.add_norm("ffn_norm.weight");
    add_ffn(layer, index, kGlm, sizes);
  });
}

}  // namespace

const ModelShape kGlm47Shape{
    "glm-4.7",
    {.layers = 92, .dense_layers = 3, .experts = 160, .active_experts = 8, .vocabulary = 151552},
    describe_glm_4_7,
    /*has_mtp_block=*/true};
const ModelShape kGlm47FlashShape{
    "glm-4.7-flash",
    {.layers = 47, .dense_layers = 1, .experts = 64, .active_experts = 4, .vocabulary = 154880},
    describe_glm_4_7_flash,
    /*has_mtp_block=*/true};
const ModelShape kGlm51Shape{
    "glm-5.1",
    {.layers = 78, .dense_layers = 3, .experts = 256, .active_experts = 8, .vocabulary = 154880},
    describe_glm_5_1,
    /*has_mtp_block=*/true};

}  // namespace numoe::tools
