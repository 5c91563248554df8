// Gemma 4: sliding and global attention in turn, with norms after each branch as well as before it.

#include "engine/families/gemma4.h"

#include <cmath>

#include "engine/blocks/attention/grouped_attention.h"
#include "engine/blocks/ffn/dense_and_experts.h"

namespace numoe::engine {
namespace {

/// One converter leaves the key out.
constexpr float kUsualLogitCap = 30;

/// Layers of a kind share one Rope.
struct Ropes {
  std::shared_ptr<Rope> sliding;
  std::shared_ptr<Rope> global;
};

Ropes read_ropes(const Keys& keys, const Weights& weights) {
  constexpr auto kPairing = kernels::RopePairing::kHalfSplit;
  weights.require({"rope_freqs"});
  if (!keys.has("rope.freq_base")) keys.reject("rope.freq_base", "is missing");
  return {std::make_shared<Rope>(
              RopeConfig::read_plain(keys, keys.size("attention.key_length_swa"), kPairing, "_swa"), weights),
          std::make_shared<Rope>(RopeConfig::read(keys, weights, keys.size("attention.key_length"), kPairing),
                                 weights)};
}

AttentionConfig read_attention(const Keys& layer_keys, const Ropes& ropes) {
  const bool slides = layer_keys.flag_of_layer("attention.sliding_window_pattern");
  auto config = AttentionConfig::read_sizes(layer_keys, slides ? "_swa" : "");
  config.scale = 1;
  config.rope = slides ? ropes.sliding : ropes.global;
  config.normalizes_values = true;
  config.may_lack_values = !slides;
  if (slides) config.window = layer_keys.size("attention.sliding_window");
  return config;
}

}  // namespace

Layer gemma4_layer(const Keys& keys, const TransformerConfig& model, const Weights& layer,
                   std::unique_ptr<Block> attention) {
  const bool has_experts = layer.has("ffn_gate_inp");
  const std::span<const float> scale = layer.on_cpus().optional_vector("layer_output_scale", 1);
  return {.attention_norm = model.norm(layer, "attn_norm"),
          .attention = std::move(attention),
          .ffn_norm = has_experts ? RmsNorm{{}, model.norm_epsilon} : model.norm(layer, "ffn_norm"),
          .ffn = has_experts ? make_block<DenseAndExperts>(layer, RouterConfig::read_softmax(keys),
                                                           model.norm_epsilon)
                             : make_block<GatedFfn>(layer, model.width, "", kernels::Activation::kGelu),
          .after_attention = model.norm(layer, "post_attention_norm"),
          .after_ffn = model.norm(layer, "post_ffw_norm"),
          .output_scale = scale.empty() ? 1 : scale[0]};
}

Transformer gemma4(const Keys& keys, const Weights& weights) {
  keys.refuse_variant("embedding_length_per_layer_input", "an embedding for each layer, as E2B and E4B do");
  keys.refuse_variant("attention.shared_kv_layers", "layers that share a cache, as E2B and E4B do");
  auto model = TransformerConfig::read(keys);
  model.embedding_scale = std::sqrt(static_cast<float>(model.width));
  model.logits.cap =
      keys.has("final_logit_softcapping") ? keys.factor("final_logit_softcapping", 0.0F) : kUsualLogitCap;
  const Ropes ropes = read_ropes(keys, weights);

  return {weights, model, [&](const Weights& layer, size_t index) {
            layer.require({"attn_q_norm", "attn_k_norm"});
            return gemma4_layer(
                keys, model, layer,
                make_block<GroupedAttention>(layer, read_attention(keys.layer(index), ropes)));
          }};
}

}  // namespace numoe::engine
