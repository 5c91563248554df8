// Gemma 4's assistant: a few narrow Gemma layers that have queries alone, and read the model's caches.

#include "base/error.h"
#include "engine/blocks/attention/borrowed_attention.h"
#include "engine/drafting/draft_head.h"
#include "engine/families/gemma4.h"

namespace numoe::engine {
namespace {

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
size_t find_lender(const Keys& layer_keys, const Transformer& model) {
  const bool slides = layer_keys.flag_of_layer("attention.sliding_window_pattern");
  const AttentionConfig wanted = AttentionConfig::read_sizes(layer_keys, slides ? "_swa" : "");
  for (size_t index = model.stack.layers().size(); index-- > 0;) {
    const AttentionConfig& own =
        dynamic_cast<GroupedAttention&>(*model.stack.layers()[index].attention).config();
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
    const size_t lender = find_lender(keys.layer(index), parts.model);
    const Weights layer = parts.place(parts.model.stack.plan_of(lender)).layer(index);
    const auto& attention = dynamic_cast<GroupedAttention&>(*parts.model.stack.layers()[lender].attention);
    stack.add_stage(layer);
    stack.add_layer(
        gemma4_layer(keys, config, layer,
                     make_block<BorrowedAttention>(layer, attention, config.width,
                                                   keys.layer(index).size("attention.head_count"))));
  }
  stack.add_stage(parts.weights.on_gpu());
  return stack;
}

}  // namespace

std::optional<DraftTarget> target_of_assistant(const std::string& architecture) {
  const auto* spelling = std::ranges::find(kSpellings, architecture, &Spelling::architecture);
  if (spelling == kSpellings.end()) return std::nullopt;
  return DraftTarget{"gemma4", std::string(spelling->width_key)};
}

DraftHead gemma4_assistant(const Keys& keys, const DraftParts& parts) {
  const Spelling& spelling = *std::ranges::find(kSpellings, keys.architecture(), &Spelling::architecture);
  const TransformerConfig config{.width = keys.size("embedding_length"),
                                 .layers = keys.size("block_count"),
                                 .draft_layers = 0,
                                 .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon")};
  const Weights& weights = parts.weights;
  const size_t model_width = parts.model.config.width;
  // Queries must turn as the model's keys did, and centroids are only a short cut through the head.
  for (const char* unused : {"token_embd.", "rope_freqs.", "masked_embd_", "mtp_centroids",
                             "mtp_token_ordering", "mtp.centroids", "mtp.token_ordering"})
    weights.ignore(unused);
  return {.embedding = parts.model.embedding,
          .model_states = parts.log_model_states(weights.site().caches, {kMostRevocableTokens + 1, 1}),
          .own_states = parts.own_state_log(weights.on_gpu()),
          .joined = weights.workspace().rows("draft.joined", 2 * model_width),
          .projection = GatheredProduct(weights, spelling.projection, 2 * model_width, config.width),
          .stack = stack_layers(keys, config, parts),
          .output_norm = config.norm(weights.on_gpu(), "output_norm"),
          .widening = GatheredProduct(weights.on_gpu(), spelling.widening, config.width, model_width),
          .head = OutputHead(
              weights,
              {weights.has("output") ? "output" : "token_embd", config.width, parts.model.vocabulary_size()},
              {})};
}

}  // namespace numoe::engine
