// Gemma 4: sliding and global attention in turn, with norms after each branch as well as before it.
// Its assistant, which drafts for it, is a few narrow layers that have queries alone and read its KV cache.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "engine/blocks/attention/grouped_query_attention.h"
#include "engine/blocks/attention/shared_kv_attention.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/drafting/draft_head.h"
#include "engine/families/families.h"
#include "kernels/vector_math.h"

namespace numoe::engine {
namespace {

/// One converter leaves the key out.
constexpr float kUsualLogitCap = 30;
constexpr kernels::Glu kGeGlu{kernels::Glu::Kind::kGeGlu};

/// Layers of a kind share one Rope.
struct Ropes {
  std::shared_ptr<Rope> sliding;
  std::shared_ptr<Rope> global;
};

Ropes read_ropes(const Keys& keys, const Weights& weights) {
  constexpr auto kPairing = kernels::RopePairing::kHalfSplit;
  weights.require({"rope_freqs"});
  if (!keys.has("rope.freq_base")) keys.reject("rope.freq_base", "is missing");
  return {
      std::make_shared<Rope>(
          RopeConfig::read_plain(keys, keys.size("attention.key_length_swa"),
                                 {kPairing, "rope.freq_base_swa", "rope.dimension_count_swa"})),
      std::make_shared<Rope>(RopeConfig::read(keys, weights, keys.size("attention.key_length"), {kPairing}))};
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

/// A dense FFN beside the experts, each between norms of its own.
std::unique_ptr<Block> dense_and_experts(const Keys& keys, const TransformerConfig& model,
                                         const Weights& layer) {
  auto config = MoeConfig::read_softmax(keys);
  config.glu = kGeGlu;
  config.needs_shared_expert = true;
  config.shared_suffix = "";
  std::vector<float> router_norm = layer.values("ffn_gate_inp", model.width, ".scale");
  kernels::scale(router_norm, 1 / std::sqrt(static_cast<float>(model.width)));
  return make_block<MixtureOfExperts>(
      layer, config,
      MoeNorms{layer.keep(router_norm).data(), model.norm(layer, "ffn_norm").weight,
               model.norm(layer, "pre_ffw_norm_2").weight, model.norm(layer, "post_ffw_norm_1"),
               model.norm(layer, "post_ffw_norm_2")});
}

Layer gemma4_layer(const Keys& keys, const TransformerConfig& model, const Weights& layer,
                   std::unique_ptr<Block> attention) {
  const bool has_experts = layer.has("ffn_gate_inp");
  const std::span<const float> scale = layer.on_host().optional_vector("layer_output_scale", 1);
  const Norm before_ffn =
      has_experts ? Norm{model.width, nullptr, model.norm_epsilon} : model.norm(layer, "ffn_norm");
  return {{std::make_unique<PlainConnection>(model.norm(layer, "attn_norm"),
                                             model.norm(layer, "post_attention_norm")),
           std::move(attention)},
          {std::make_unique<PlainConnection>(before_ffn, model.norm(layer, "post_ffw_norm"), 1,
                                             scale.empty() ? 1 : scale[0]),
           has_experts ? dense_and_experts(keys, model, layer)
                       : make_block<GatedFfn>(layer, model.width, "", kGeGlu)}};
}

/// Each converter has its own names.
struct Spelling {
  std::string_view architecture;
  std::string_view width_key;
  const char* projection;
  const char* widening;
};

constexpr std::array kSpellings{
    Spelling{"gemma4-assistant", "embedding_length_out", "nextn.pre_projection", "nextn.post_projection"},
    Spelling{"gemma4_mtp", "backbone_embedding_length", "mtp_pre_proj", "mtp_post_proj"},
    Spelling{"gemma4_assistant", "n_embd_backbone", "mtp.pre_projection", "mtp.post_projection"}};

/// The model's last layer of the kind that an assistant's layer has.
size_t find_cache_owner(const Keys& layer_keys, const Transformer& model) {
  const bool slides = layer_keys.flag_of_layer("attention.sliding_window_pattern");
  const AttentionConfig wanted = AttentionConfig::read_sizes(layer_keys, slides ? "_swa" : "");
  for (size_t index = model.stack.layers().size(); index-- > 0;) {
    const AttentionConfig& own =
        dynamic_cast<GroupedQueryAttention&>(*model.stack.layers()[index].attention.block).config();
    if ((own.window != SIZE_MAX) != slides) continue;
    if (own.kv_heads == wanted.kv_heads && own.head_size == wanted.head_size) return index;
    break;
  }
  throw Error(
      "the assistant reads {} attention with {} KV heads of {} values, which the model lacks; give the "
      "assistant that was made for this model",
      slides ? "sliding" : "global", wanted.kv_heads, wanted.head_size);
}

LayerStack stack_layers(const Keys& keys, const TransformerConfig& config, const DraftParts& parts) {
  LayerStack stack(config.width, 1);
  stack.add_stage(parts.weights);
  for (size_t index = 0; index < config.layers; ++index) {
    const size_t cache_owner = find_cache_owner(keys.layer(index), parts.model);
    const Weights layer = parts.model.stack.beside(cache_owner, parts.weights).layer(index);
    const auto& attention =
        dynamic_cast<GroupedQueryAttention&>(*parts.model.stack.layers()[cache_owner].attention.block);
    stack.add_stage(layer);
    stack.add_layer(
        gemma4_layer(keys, config, layer,
                     make_block<SharedKvAttention>(layer, attention, config.width,
                                                   keys.layer(index).size("attention.head_count"))));
  }
  stack.add_stage(parts.weights.at_output());
  return stack;
}

}  // namespace

Architecture gemma4(const Keys& keys, const Weights& weights) {
  keys.refuse_variant("embedding_length_per_layer_input", "an embedding for each layer, as E2B and E4B do");
  keys.refuse_variant("attention.shared_kv_layers", "layers that share a cache, as E2B and E4B do");
  auto model = TransformerConfig::read(keys);
  model.embedding_scale = std::sqrt(static_cast<float>(model.width));
  model.logits.cap =
      keys.has("final_logit_softcapping") ? keys.factor("final_logit_softcapping", 0.0F) : kUsualLogitCap;
  const Ropes ropes = read_ropes(keys, weights);

  return {model, [=](const Weights& layer) {
            layer.require({"attn_q_norm", "attn_k_norm"});
            return gemma4_layer(keys, model, layer,
                                make_block<GroupedQueryAttention>(
                                    layer, read_attention(keys.layer(layer.layer_index()), ropes)));
          }};
}

std::optional<DraftTarget> target_of_assistant(const std::string& architecture) {
  const auto* spelling = std::ranges::find(kSpellings, architecture, &Spelling::architecture);
  if (spelling == kSpellings.end()) return std::nullopt;
  return DraftTarget{"gemma4", std::string(spelling->width_key)};
}

DraftHead build_assistant(const Keys& keys, const DraftParts& parts) {
  const Spelling& spelling = *std::ranges::find(kSpellings, keys.architecture(), &Spelling::architecture);
  const TransformerConfig config{.width = keys.size("embedding_length"),
                                 .layers = keys.size("block_count"),
                                 .draft_layers = 0,
                                 .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon")};
  const Weights& weights = parts.weights;
  const size_t model_width = parts.model.config.width;
  // Queries must be rotated as the model's keys were, and centroids are only a short cut through the head.
  for (const char* unused : {"token_embd.", "rope_freqs.", "masked_embd_", "mtp_centroids",
                             "mtp_token_ordering", "mtp.centroids", "mtp.token_ordering"})
    weights.ignore(unused);
  return {.embedding = parts.model.embedding,
          .model_states = parts.log_model_states(weights.caches(), {kMostRevocableTokens + 1, 1}),
          .own_states = parts.own_state_log(weights.at_output()),
          .states = weights.workspace().rows("draft.states", model_width),
          .joined = weights.workspace().rows("draft.joined", 2 * model_width),
          .projection = GatheredProduct(weights, spelling.projection, 2 * model_width, config.width),
          .stack = stack_layers(keys, config, parts),
          .exit = config.connection(weights.at_output(), "output_norm"),
          .widening = GatheredProduct(weights.at_output(), spelling.widening, config.width, model_width),
          .head = OutputHead(
              weights.at_output(),
              {weights.has("output") ? "output" : "token_embd", config.width, parts.model.vocabulary_size()},
              {})};
}

}  // namespace numoe::engine
