#pragma once

// A random model for each kind of state, small enough for tests that drive the ranks step by step.

#include "tools/synth/parts.h"

namespace numoe::testing {

enum class State { kKeysAndValues, kSparseLatents, kWindow, kRecurrent, kCompressed };

inline constexpr std::array kStates{State::kKeysAndValues, State::kSparseLatents, State::kWindow,
                                    State::kRecurrent, State::kCompressed};
inline constexpr size_t kVocabulary = 300;

namespace small_models {

using tools::LayerParts;
using tools::RandomModel;
using tools::ShapeKeys;

inline constexpr size_t kWidth = 128;
inline constexpr tools::ShapeSizes kSizes{
    .layers = 2, .dense_layers = 0, .experts = 9, .active_experts = 2, .vocabulary = kVocabulary};

inline ShapeKeys start(RandomModel& model, const std::string& architecture) {
  ShapeKeys keys(model, architecture, "small", kSizes);
  keys.add_counts({{"embedding_length", kWidth},
                   {"context_length", 4096},
                   {"attention.head_count", 6},
                   {"attention.head_count_kv", 2},
                   {"attention.key_length", 40}});
  keys.add_floats({{"attention.layer_norm_rms_epsilon", 1e-6}});
  return keys;
}

inline void add_layers(RandomModel& model, const std::string& ffn_norm,
                       FunctionRef<void(const LayerParts&, size_t)> add_attention) {
  add_transformer(model, kSizes, kWidth, [&](const LayerParts& layer, size_t index) {
    layer.add_norm("attn_norm.weight");
    add_attention(layer, index);
    layer.add_norm(ffn_norm + ".weight");
    layer.add_router(kSizes.experts);
    layer.add_experts(kWidth, kSizes.experts);
  });
}

inline void keys_and_values(RandomModel& model) {
  start(model, "qwen3moe");
  add_layers(model, "ffn_norm", [](const LayerParts& layer, size_t) { layer.add_attention({6, 2, 40}); });
}

inline void sparse_latents(RandomModel& model, size_t top_k) {
  start(model, "glm-dsa")
      .add_counts({{"attention.value_length", 24},
                   {"attention.q_lora_rank", 64},
                   {"attention.kv_lora_rank", 96},
                   {"rope.dimension_count", 8},
                   {"attention.indexer.head_count", 3},
                   {"attention.indexer.key_length", 20},
                   {"attention.indexer.top_k", top_k}});
  add_layers(model, "ffn_norm", [](const LayerParts& layer, size_t) {
    layer.add_latent_attention({6, 64, 96, 32, 8, 24});
    layer.add_indexer(64, 3, 20);
  });
}

inline void window(RandomModel& model, size_t size) {
  const ShapeKeys keys = start(model, "gemma4");
  keys.add_counts({{"attention.key_length_swa", 32}, {"attention.sliding_window", size}});
  keys.add_floats({{"rope.freq_base", 1e6}});
  keys.add_flags("attention.sliding_window_pattern", {true, false});
  model.add_constant("rope_freqs.weight", 20, 1);
  add_transformer(model, kSizes, kWidth, [](const LayerParts& layer, size_t index) {
    for (const std::string norm : {"attn", "post_attention", "ffn", "post_ffw"})
      layer.add_norm(norm + "_norm.weight");
    layer.add_attention({.heads = 6, .kv_heads = 2, .head_size = index == 0 ? 32U : 40U, .query_gain = 0.2F});
    layer.add_dense_ffn(kWidth);
  });
}

inline void recurrent(RandomModel& model) {
  start(model, "qwen3next")
      .add_counts({{"full_attention_interval", 2},
                   {"ssm.conv_kernel", 4},
                   {"ssm.state_size", 20},
                   {"ssm.group_count", 4},
                   {"ssm.time_step_rank", 8},
                   {"ssm.inner_size", 320}});
  add_layers(model, "post_attention_norm", [](const LayerParts& layer, size_t index) {
    layer.add_shared_expert(kWidth);
    layer.add_f32_matrix("ffn_gate_inp_shexp.weight", kWidth);
    if (index == 1)
      return layer.add_attention({.heads = 6, .kv_heads = 2, .head_size = 40, .has_gate = true});
    layer.add_matrix("attn_qkv.weight", {kWidth, 480});
    layer.add_matrix("attn_gate.weight", {kWidth, 320});
    layer.add_matrix("ssm_ba.weight", {kWidth, 16});
    layer.add_f32_matrix("ssm_conv1d.weight", {4, 480});
    layer.add_constant("ssm_a", 8, -0.02F);
    layer.add_constant("ssm_dt.bias", 8, 0);
    layer.add_constant("ssm_norm.weight", 40, 1);
    layer.add_matrix("ssm_out.weight", {320, kWidth});
  });
}

/// Its groups of 4 overlap and are chosen among, and those of 70 span pages.
inline void compressed(RandomModel& model, size_t window_size) {
  const ShapeKeys keys = start(model, "deepseek4");
  keys.add_counts({{"attention.q_lora_rank", 64},
                   {"attention.sliding_window", window_size},
                   {"attention.output_group_count", 2},
                   {"attention.output_lora_rank", 40},
                   {"attention.indexer.head_count", 3},
                   {"attention.indexer.key_length", 20},
                   {"attention.indexer.top_k", 17},
                   {"rope.dimension_count", 8}});
  keys.add_floats({{"attention.compress_rope_freq_base", 1e5}});
  keys.add_integers("attention.compress_ratios", {70, 4});
  keys.add_hyper_connections(kSizes.layers);
  LayerParts(model, kWidth).add_hyper_connection("output_hc", false);
  add_layers(model, "ffn_norm", [](const LayerParts& layer, size_t index) {
    layer.add_hyper_connection("hc_attn");
    layer.add_hyper_connection("hc_ffn");
    layer.add_compressed_attention({.heads = 6,
                                    .head_size = 40,
                                    .query_rank = 64,
                                    .output_groups = 2,
                                    .output_rank = 40,
                                    .index_heads = 3,
                                    .index_size = 20},
                                   index == 0 ? 70 : 4);
  });
}

}  // namespace small_models

/// `reach` is how many positions a window or an indexer lets a token see.
inline void write_small_model(State state, size_t reach, const std::filesystem::path& path) {
  tools::RandomModel model({kernels::kF16Format}, 1);
  if (state == State::kKeysAndValues) small_models::keys_and_values(model);
  if (state == State::kSparseLatents) small_models::sparse_latents(model, reach);
  if (state == State::kWindow) small_models::window(model, reach);
  if (state == State::kRecurrent) small_models::recurrent(model);
  if (state == State::kCompressed) small_models::compressed(model, reach);
  model.writer().write(path);
}

}  // namespace numoe::testing
