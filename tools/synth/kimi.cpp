// The models with three layers of Kimi delta attention to each one of latent attention.

#include "tools/synth/parts.h"

namespace numoe::tools {
namespace {

constexpr size_t kKdaPeriod = 4;
constexpr size_t kKdaSize = 128;
constexpr size_t kKdaTaps = 4;

struct KdaShape {
  size_t width;
  LatentAttentionShape latent;
  size_t dense_width;
  size_t expert_width;
  size_t shared_experts;
  double expert_scale;
  size_t last_latent_layer = SIZE_MAX;  ///< One that is out of turn.
  size_t latent_expert_width = 0;       ///< K3's, which also has gates of full rank.

  [[nodiscard]] bool is_latent(size_t index, const ShapeSizes& sizes) const {
    return (index + 1) % kKdaPeriod == 0 || index == last_latent_layer || index >= sizes.layers;
  }
};

void add_kda_keys(const ShapeKeys& keys, const KdaShape& shape, const ShapeSizes& sizes) {
  keys.add_latent_attention(shape.latent, sizes);
  keys.add_counts({{"context_length", 1048576},
                   {"embedding_length", shape.width},
                   {"feed_forward_length", shape.dense_width},
                   {"leading_dense_block_count", sizes.dense_layers},
                   {"expert_feed_forward_length", shape.expert_width},
                   {"expert_shared_count", shape.shared_experts},
                   {"expert_gating_func", kSigmoidGating},
                   {"kda.head_dim", kKdaSize},
                   {"ssm.conv_kernel", kKdaTaps}});
  keys.add_floats({{"attention.layer_norm_rms_epsilon", 1e-5}, {"expert_weights_scale", shape.expert_scale}});
  keys.add_flag("expert_weights_norm", true);
  std::vector<int32_t> kv_heads;
  for (size_t index = 0; index < sizes.layers + sizes.draft_layers; ++index)
    kv_heads.push_back(shape.is_latent(index, sizes) ? 1 : 0);
  keys.add_integers("attention.head_count_kv", kv_heads);
}

void add_kda(const LayerParts& layer, const KdaShape& shape, gguf::Shape rates) {
  const size_t rows = shape.latent.heads * kKdaSize;
  for (const std::string part : {"q", "k", "v"}) {
    layer.add_matrix("attn_" + part + ".weight", {shape.width, rows});
    layer.add_f32_matrix("ssm_conv1d_" + part + ".weight", {kKdaTaps, 1, rows});
  }
  layer.add_matrix("ssm_f_a.weight", {shape.width, kKdaSize});
  layer.add_matrix("ssm_f_b.weight", {kKdaSize, rows});
  if (shape.latent_expert_width != 0) {
    layer.add_matrix("ssm_g.weight", {shape.width, rows});
  } else {
    layer.add_matrix("ssm_g_a.weight", {shape.width, kKdaSize});
    layer.add_matrix("ssm_g_b.weight", {kKdaSize, rows});
  }
  layer.add_matrix("ssm_beta.weight", {shape.width, shape.latent.heads});
  layer.add_values("ssm_a", decay_rates(shape.latent.heads), rates);
  layer.add_constant("ssm_dt.bias", rows, 0);
  layer.add_constant("ssm_norm.weight", kKdaSize, 1);
  layer.add_matrix("attn_output.weight", {rows, shape.width});
}

void add_kda_ffn(const LayerParts& layer, size_t index, const KdaShape& shape, const ShapeSizes& sizes) {
  if (index < sizes.dense_layers) return layer.add_dense_ffn(shape.dense_width);
  layer.add_router(sizes.experts);
  layer.add_constant("exp_probs_b.bias", sizes.experts, 0);
  layer.add_shared_expert(shape.shared_experts * shape.expert_width);
  const size_t latent = shape.latent_expert_width;
  if (latent == 0) return layer.add_experts(shape.expert_width, sizes.experts);
  layer.add_matrix("ffn_routed_down.weight", {shape.width, latent});
  layer.with_width(latent).add_experts(shape.expert_width, sizes.experts);
  layer.add_constant("ffn_routed_norm.weight", latent, 1);
  layer.add_matrix("ffn_routed_up.weight", {latent, shape.width});
}

/// Kimi-Linear's `rates` are a column.
void add_kda_layer(const LayerParts& layer, size_t index, const KdaShape& shape, const ShapeSizes& sizes,
                   gguf::Shape rates) {
  layer.add_norm("attn_norm.weight");
  if (shape.is_latent(index, sizes)) {
    layer.add_latent_attention(shape.latent);
  } else {
    add_kda(layer, shape, rates);
  }
  layer.add_norm("ffn_norm.weight");
  add_kda_ffn(layer, index, shape, sizes);
}

constexpr LatentAttentionShape kimi_attention(size_t heads, size_t query_rank) {
  return {.heads = heads,
          .query_rank = query_rank,
          .latent_rank = 512,
          .plain_size = 128,
          .rotary_size = 64,
          .value_size = 128};
}

void describe_kimi_linear(RandomModel& model, const ShapeSizes& sizes) {
  constexpr KdaShape kShape{.width = 2304,
                            .latent = kimi_attention(32, 0),
                            .dense_width = 9216,
                            .expert_width = 1024,
                            .shared_experts = 1,
                            .expert_scale = 2.446,
                            .last_latent_layer = 26};
  add_kda_keys({model, "kimi-linear", "Kimi-Linear-48B-A3B", sizes}, kShape, sizes);
  add_transformer(model, sizes, kShape.width, [&](const LayerParts& layer, size_t index) {
    add_kda_layer(layer, index, kShape, sizes, {1, kShape.latent.heads});
  });
}

void describe_kimi_k3(RandomModel& model, const ShapeSizes& sizes) {
  constexpr KdaShape kShape{.width = 7168,
                            .latent = kimi_attention(96, 1536),
                            .dense_width = 33792,
                            .expert_width = 3072,
                            .shared_experts = 2,
                            .expert_scale = 1,
                            .last_latent_layer = 92,
                            .latent_expert_width = 3584};
  const ShapeKeys keys(model, "kimi-k3", "Kimi K3", sizes);
  add_kda_keys(keys, kShape, sizes);
  keys.add_counts({{"expert_latent_length", kShape.latent_expert_width}, {"attn_res.block_size", 12}});
  keys.add_floats(
      {{"kda.gate_lower_bound", -5}, {"activation.situ_beta", 4}, {"activation.situ_linear_beta", 25}});
  add_transformer(model, sizes, kShape.width, [&](const LayerParts& layer, size_t index) {
    add_kda_layer(layer, index, kShape, sizes, kShape.latent.heads);
    if (kShape.is_latent(index, sizes))
      layer.add_matrix("attn_gate.weight", {kShape.width, kShape.latent.heads * kShape.latent.value_size});
    for (const char* query : {"attn_res_score.weight", "ffn_res_score.weight"})
      layer.add_f32_matrix(query, kShape.width);
  });
  model.add_f32_matrix("output_res_score.weight", kShape.width);
}

void describe_glm_5_3_flash(RandomModel& model, const ShapeSizes& sizes) {
  constexpr KdaShape kShape{.width = 4096,
                            .latent = {.heads = 64,
                                       .query_rank = 1536,
                                       .latent_rank = 512,
                                       .plain_size = 256,
                                       .rotary_size = 0,
                                       .value_size = 256},
                            .dense_width = 12288,
                            .expert_width = 2048,
                            .shared_experts = 1,
                            .expert_scale = 2.5};
  constexpr size_t kIndexerHeads = 32;
  constexpr size_t kIndexerSize = 128;
  constexpr size_t kPool = 4;
  const ShapeKeys keys(model, "glm5-next", "GLM-5.3-Flash", sizes);
  add_kda_keys(keys, kShape, sizes);
  keys.add_hyper_connections(sizes.layers + sizes.draft_layers);
  keys.add_counts({{"attention.indexer.head_count", kIndexerHeads},
                   {"attention.indexer.key_length", kIndexerSize},
                   {"attention.indexer.top_k", 2048},
                   {"attention.indexer.kpool", kPool},
                   {"nextn_predict_layers", sizes.draft_layers}});
  keys.add_floats({{"kda.gate_lower_bound", -5}, {"attention.layer_norm_epsilon", 1e-6}});
  add_transformer(model, sizes, kShape.width, [&](const LayerParts& layer, size_t index) {
    add_kda_layer(layer, index, kShape, sizes, kShape.latent.heads);
    if (index < sizes.layers) {
      layer.add_hyper_connection("hc_attn");
      layer.add_hyper_connection("hc_ffn");
    }
    if (!kShape.is_latent(index, sizes)) return;
    layer.add_indexer(kShape.latent.query_rank, kIndexerHeads, kIndexerSize);
    layer.add_f32_matrix("indexer_compressor_gate.weight", {kShape.width, kIndexerSize});
    layer.add_f32_matrix("indexer_compressor_ape.weight", {kIndexerSize, kPool});
  });
}

}  // namespace

const ModelShape kGlm53FlashShape{
    "glm-5.3-flash",
    {.layers = 45, .dense_layers = 3, .experts = 288, .active_experts = 8, .vocabulary = 154880},
    describe_glm_5_3_flash,
    /*has_mtp_block=*/true,
    kKdaPeriod};
const ModelShape kKimiLinearShape{
    "kimi-linear",
    {.layers = 27, .dense_layers = 1, .experts = 256, .active_experts = 8, .vocabulary = 163840},
    describe_kimi_linear,
    /*has_mtp_block=*/false,
    kKdaPeriod};
const ModelShape kKimiK3Shape{
    "kimi-k3",
    {.layers = 93, .dense_layers = 1, .experts = 896, .active_experts = 16, .vocabulary = 163840},
    describe_kimi_k3,
    /*has_mtp_block=*/false,
    kKdaPeriod};

}  // namespace numoe::tools
