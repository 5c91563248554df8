#include "launch/synth/shapes.h"

#include <array>

namespace numoe::launch {
namespace {

namespace glm {

constexpr size_t kWidth = 5120;
constexpr size_t kHeads = 96;
constexpr size_t kKvHeads = 8;
constexpr size_t kHeadSize = 128;
constexpr size_t kDenseWidth = 12288;
constexpr size_t kExpertWidth = 1536;

void add_keys(gguf::Writer& writer, const ShapeSizes& sizes) {
  writer.add_string("general.architecture", "glm4moe");
  writer.add_string("general.name", "GLM-4.7 shape, random weights");
  const std::initializer_list<std::pair<std::string, size_t>> counts{
      {"block_count", sizes.layers},
      {"context_length", 202752},
      {"embedding_length", kWidth},
      {"feed_forward_length", kDenseWidth},
      {"attention.head_count", kHeads},
      {"attention.head_count_kv", kKvHeads},
      {"attention.key_length", kHeadSize},
      {"attention.value_length", kHeadSize},
      {"rope.dimension_count", kHeadSize / 2},
      {"expert_count", sizes.experts},
      {"expert_used_count", sizes.active_experts},
      {"expert_feed_forward_length", kExpertWidth},
      {"expert_shared_count", 1},
      {"leading_dense_block_count", sizes.dense_layers},
      {"expert_gating_func", 2},
      {"nextn_predict_layers", 0},
  };
  for (const auto& [key, count] : counts) writer.add_count("glm4moe." + key, count);
  writer.add_float("glm4moe.attention.layer_norm_rms_epsilon", 1e-5);
  writer.add_float("glm4moe.rope.freq_base", 1e6);
  writer.add_float("glm4moe.expert_weights_scale", 2.5);
  writer.add_flag("glm4moe.expert_weights_norm", true);
}

void add_attention(RandomModel& model, const std::string& layer) {
  model.add_constant(layer + "attn_norm.weight", kWidth, 1);
  for (const auto& [name, heads] :
       {std::pair{"attn_q", kHeads}, {"attn_k", kKvHeads}, {"attn_v", kKvHeads}}) {
    model.add_matrix(layer + name + ".weight", {kWidth, heads * kHeadSize});
    model.add_constant(layer + name + ".bias", heads * kHeadSize, 0);
  }
  model.add_constant(layer + "attn_q_norm.weight", kHeadSize, 1);
  model.add_constant(layer + "attn_k_norm.weight", kHeadSize, 1);
  model.add_matrix(layer + "attn_output.weight", {kHeads * kHeadSize, kWidth});
}

void add_ffn(RandomModel& model, const std::string& layer, const std::string& suffix, size_t hidden,
             size_t experts = 1) {
  model.add_matrix(layer + "ffn_gate" + suffix + ".weight", {kWidth, hidden, experts});
  model.add_matrix(layer + "ffn_up" + suffix + ".weight", {kWidth, hidden, experts});
  model.add_matrix(layer + "ffn_down" + suffix + ".weight", {hidden, kWidth, experts});
}

void describe(RandomModel& model, const ShapeSizes& sizes) {
  add_keys(model.writer(), sizes);
  model.add_tokenizer(sizes.vocabulary);
  model.add_embedding("token_embd.weight", {kWidth, sizes.vocabulary});
  for (size_t index = 0; index < sizes.layers; ++index) {
    const std::string layer = "blk." + std::to_string(index) + ".";
    add_attention(model, layer);
    model.add_constant(layer + "post_attention_norm.weight", kWidth, 1);
    if (index < sizes.dense_layers) {
      add_ffn(model, layer, "", kDenseWidth);
      continue;
    }
    model.add_router(layer + "ffn_gate_inp.weight", {kWidth, sizes.experts});
    model.add_constant(layer + "exp_probs_b.bias", sizes.experts, 0);
    add_ffn(model, layer, "_exps", kExpertWidth, sizes.experts);
    add_ffn(model, layer, "_shexp", kExpertWidth);
  }
  model.add_constant("output_norm.weight", kWidth, 1);
  model.add_matrix("output.weight", {kWidth, sizes.vocabulary});
}

}  // namespace glm

constexpr std::array kShapes{
    ModelShape{"glm-4.7",
               {.layers = 92, .dense_layers = 3, .experts = 160, .active_experts = 8, .vocabulary = 151552},
               glm::describe},
};

}  // namespace

std::span<const ModelShape> model_shapes() { return kShapes; }

}  // namespace numoe::launch
