// Qwen's hybrids: three gated DeltaNet layers to each one of gated attention, and many small experts.

#include <numeric>

#include "tools/synth/parts.h"

namespace numoe::tools {
namespace {

constexpr size_t kQwenNextLayerPeriod = 4;
constexpr size_t kKeyHeads = 16;
constexpr size_t kStateSize = 128;
constexpr size_t kConvolutionTaps = 4;

struct QwenShape {
  size_t width;
  size_t heads;
  size_t value_heads;
  size_t expert_width;
  double rope_base = 1e7;
  bool is_since_3_5 = true;

  [[nodiscard]] AttentionShape attention() const {
    return {.heads = heads, .kv_heads = 2, .head_size = 256, .has_gate = true};
  }
};

bool qwen_attends(size_t index, const ShapeSizes& sizes) {
  return (index + 1) % kQwenNextLayerPeriod == 0 || index >= sizes.layers;
}

void add_qwen_keys(const ShapeKeys& keys, const QwenShape& qwen, const ShapeSizes& sizes) {
  keys.add_attention(qwen.attention());
  keys.add_counts({{"context_length", 262144},
                   {"embedding_length", qwen.width},
                   {"expert_feed_forward_length", qwen.expert_width},
                   {"expert_shared_feed_forward_length", qwen.expert_width},
                   {"rope.dimension_count", 64},
                   {"full_attention_interval", kQwenNextLayerPeriod},
                   {"ssm.conv_kernel", kConvolutionTaps},
                   {"ssm.state_size", kStateSize},
                   {"ssm.group_count", kKeyHeads},
                   {"ssm.time_step_rank", qwen.value_heads},
                   {"ssm.inner_size", qwen.value_heads * kStateSize}});
  keys.add_floats({{"attention.layer_norm_rms_epsilon", 1e-6}, {"rope.freq_base", qwen.rope_base}});
  if (qwen.is_since_3_5) keys.add_integers("rope.dimension_sections", {11, 11, 10, 0});
  if (sizes.draft_layers != 0) keys.add_counts({{"nextn_predict_layers", sizes.draft_layers}});
}

void add_delta_net(const LayerParts& layer, const QwenShape& qwen) {
  const size_t values = qwen.value_heads * kStateSize;
  const size_t channels = 2 * kKeyHeads * kStateSize + values;
  layer.add_matrix("attn_qkv.weight", {qwen.width, channels});
  layer.add_matrix("attn_gate.weight", {qwen.width, values});
  if (qwen.is_since_3_5) {
    layer.add_matrix("ssm_beta.weight", {qwen.width, qwen.value_heads});
    layer.add_matrix("ssm_alpha.weight", {qwen.width, qwen.value_heads});
  } else {
    layer.add_matrix("ssm_ba.weight", {qwen.width, 2 * qwen.value_heads});
  }
  layer.add_f32_matrix("ssm_conv1d.weight", {kConvolutionTaps, channels});
  layer.add_values("ssm_a", decay_rates(qwen.value_heads));
  layer.add_constant("ssm_dt.bias", qwen.value_heads, 0);
  layer.add_constant("ssm_norm.weight", kStateSize, 1);
  layer.add_matrix("ssm_out.weight", {values, qwen.width});
}

void add_qwen_blocks(const LayerParts& layer, size_t index, const QwenShape& qwen, const ShapeSizes& sizes) {
  if (qwen_attends(index, sizes)) {
    layer.add_attention(qwen.attention());
  } else {
    add_delta_net(layer, qwen);
  }
  layer.add_router(sizes.experts);
  layer.add_experts(qwen.expert_width, sizes.experts);
  layer.add_f32_matrix("ffn_gate_inp_shexp.weight", qwen.width);
  layer.add_shared_expert(qwen.expert_width);
}

void describe_qwen(RandomModel& model, const ShapeKeys& keys, const QwenShape& qwen,
                   const ShapeSizes& sizes) {
  add_qwen_keys(keys, qwen, sizes);
  add_transformer(model, sizes, qwen.width, [&](const LayerParts& layer, size_t index) {
    layer.add_norm("attn_norm.weight");
    layer.add_norm("post_attention_norm.weight");
    add_qwen_blocks(layer, index, qwen, sizes);
  });
}

void describe_qwen3_coder_next(RandomModel& model, const ShapeSizes& sizes) {
  const ShapeKeys keys(model, "qwen3next", "Qwen3-Coder-Next", sizes);
  keys.add_counts({{"feed_forward_length", 5120}});
  describe_qwen(model, keys,
                {.width = 2048,
                 .heads = 16,
                 .value_heads = 32,
                 .expert_width = 512,
                 .rope_base = 5e6,
                 .is_since_3_5 = false},
                sizes);
}

void describe_qwen35_35b(RandomModel& model, const ShapeSizes& sizes) {
  describe_qwen(model, {model, "qwen35moe", "Qwen3.5-35B-A3B", sizes},
                {.width = 2048, .heads = 16, .value_heads = 32, .expert_width = 512}, sizes);
}

void describe_qwen35_397b(RandomModel& model, const ShapeSizes& sizes) {
  describe_qwen(model, {model, "qwen35moe", "Qwen3.5-397B-A17B", sizes},
                {.width = 4096, .heads = 32, .value_heads = 64, .expert_width = 1024}, sizes);
}

constexpr QwenShape kFlashNext{.width = 2560, .heads = 24, .value_heads = 48, .expert_width = 640};
constexpr ShapeSizes kFlashNextSizes{
    .layers = 48, .dense_layers = 0, .experts = 512, .active_experts = 10, .vocabulary = 248320};
constexpr size_t kAllStreams = kPublishedStreams * kFlashNext.width;
constexpr size_t kGateRank = 320;
constexpr size_t kIndexHeads = 4;
constexpr size_t kIndexSize = 128;
constexpr size_t kNgramHeads = 16;
constexpr size_t kNgramRowSize = 160;

std::vector<uint64_t> primes_from(uint64_t least, size_t count) {
  std::vector<uint64_t> primes;
  for (uint64_t number = least; primes.size() < count; ++number) {
    uint64_t divisor = 2;
    while (divisor * divisor <= number && number % divisor != 0) ++divisor;
    if (divisor * divisor > number) primes.push_back(number);
  }
  return primes;
}

/// The table keeps its size beside the experts'.
void add_ngram_table(RandomModel& model, const ShapeKeys& keys, const ShapeSizes& sizes) {
  constexpr uint64_t kRealHeadRows = 20'000'000;
  const std::vector<uint64_t> rows =
      primes_from(std::min(kRealHeadRows, kRealHeadRows * sizes.layers / kFlashNextSizes.layers *
                                              sizes.experts / kFlashNextSizes.experts),
                  kNgramHeads);
  std::vector<uint64_t> offsets(rows.size());
  std::exclusive_scan(rows.begin(), rows.end(), offsets.begin(), uint64_t{0});
  keys.add_integers("ple.layers", {1});
  keys.add_counts({{"ple.ngram_size", 3},
                   {"ple.heads_per_ngram", kNgramHeads / 2},
                   {"ple.conv_kernel", kConvolutionTaps},
                   {"ple.eos_token_id", sizes.vocabulary - 1},
                   {"embedding_length_per_layer_input", kNgramRowSize}});
  keys.add_wide_counts("ple.layer_multipliers", {23703573157769, 20109073645365, 8052911324071});
  keys.add_wide_counts("ple.head_vocab_sizes", rows);
  keys.add_wide_counts("ple.head_offsets", offsets);
  model.add_embedding("per_layer_token_embd.weight",
                      {kNgramRowSize, round_up(offsets.back() + rows.back(), 128)});
}

void add_ngram_layer(const LayerParts& layer) {
  layer.add_matrix("ple_key.weight", {kNgramHeads * kNgramRowSize, kAllStreams});
  layer.add_matrix("ple_value.weight", {kNgramHeads * kNgramRowSize, kFlashNext.width});
  layer.add_f32_matrix("ple_conv1d.weight", {kConvolutionTaps, kAllStreams});
  for (const char* norm : {"ple_norm_key.weight", "ple_norm_query.weight", "ple_norm_conv.weight"})
    layer.add_constant(norm, kAllStreams, 1);
}

void add_gated_streams(const LayerParts& layer, const std::string& name, bool writes) {
  layer.add_constant(name + "_norm.weight", kAllStreams, 1);
  layer.add_matrix(name + "_down.weight", {kAllStreams, kGateRank});
  layer.add_matrix(name + "_up.weight", {kGateRank, kAllStreams});
  if (writes) layer.add_matrix(name + "_inject.weight", {kAllStreams, kPublishedStreams});
}

void describe_flash_next(RandomModel& model, const ShapeSizes& sizes) {
  const ShapeKeys keys(model, "qwen4exp", "Qwen3.8-Flash-Next", sizes);
  add_qwen_keys(keys, kFlashNext, sizes);
  keys.add_counts({{"hyper_connection.count", kPublishedStreams},
                   {"hyper_connection.low_rank", kGateRank},
                   {"attention.indexer.head_count", kIndexHeads},
                   {"attention.indexer.key_length", kIndexSize},
                   {"attention.indexer.top_k", 2048}});
  std::vector<int32_t> ratios;
  const auto add_layer = [&](const LayerParts& layer, size_t index) {
    add_gated_streams(layer, "hc_attn", true);
    add_gated_streams(layer, "hc_ffn", true);
    add_qwen_blocks(layer, index, kFlashNext, sizes);
    if (index == 1) add_ngram_layer(layer);
    ratios.push_back(qwen_attends(index, sizes) ? 4 : 0);
    if (ratios.back() == 0) return;
    layer.add_matrix("indexer.q_proj.weight", {kFlashNext.width, kIndexHeads * kIndexSize});
    layer.add_matrix("indexer.k_proj.weight", {kFlashNext.width, kIndexSize});
    for (const char* norm : {"indexer.q_norm.weight", "indexer.k_norm.weight"})
      layer.add_constant(norm, kIndexSize, 1);
    if (index < sizes.layers) return;
    layer.add_constant("nextn.hnorm.weight", kAllStreams, 1);
    add_gated_streams(layer, "nextn.hc_head", false);
  };
  add_transformer(model, sizes, kFlashNext.width, add_layer, /*final_norms=*/false);
  keys.add_integers("attention.compress_ratios", ratios);
  add_gated_streams({model, kFlashNext.width}, "output_hc", false);
  add_ngram_table(model, keys, sizes);
}

}  // namespace

const ModelShape kQwen3CoderNextShape{
    "qwen3-coder-next",
    {.layers = 48, .dense_layers = 0, .experts = 512, .active_experts = 10, .vocabulary = 151936},
    describe_qwen3_coder_next,
    /*has_mtp_block=*/false,
    kQwenNextLayerPeriod};
const ModelShape kQwen35SmallShape{
    "qwen3.5-35b",
    {.layers = 40, .dense_layers = 0, .experts = 256, .active_experts = 8, .vocabulary = 248320},
    describe_qwen35_35b,
    /*has_mtp_block=*/true,
    kQwenNextLayerPeriod};
const ModelShape kQwen35LargeShape{
    "qwen3.5-397b",
    {.layers = 60, .dense_layers = 0, .experts = 512, .active_experts = 10, .vocabulary = 248320},
    describe_qwen35_397b,
    /*has_mtp_block=*/true,
    kQwenNextLayerPeriod};
const ModelShape kFlashNextShape{"qwen3.8-flash-next", kFlashNextSizes, describe_flash_next,
                                 /*has_mtp_block=*/true, kQwenNextLayerPeriod};

}  // namespace numoe::tools
