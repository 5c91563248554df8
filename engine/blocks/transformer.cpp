#include "engine/blocks/transformer.h"

#include <spdlog/spdlog.h>

#include "base/error.h"

namespace numoe::engine {
namespace {

constexpr size_t kMostBlocks = 1024;

void require_trunk(const Weights& weights, size_t layers) {
  const Weights draft = weights.layer(layers);
  if (draft.is_mtp_block() && !weights.layer(0).has_any_tensor())
    throw Error(
        "this file has only a model's multi-token prediction block; give the file of the model itself");
  // It may be a draft block that lost some tensors, or the last layer of a model that lost its draft block.
  if (weights.warns() && draft.has("attn_norm") && !draft.is_mtp_block()) {
    spdlog::warn(
        "block {} is skipped because of the key nextn_predict_layers, but has no nextn tensors; if it is an "
        "ordinary layer, set that key to 0",
        layers);
  }
}

MatrixSource vocabulary_matrix(const Weights& weights, const std::string& name, size_t width) {
  return {weights.has(name) ? name : "token_embd", width, weights.shape("token_embd").extents[1]};
}

}  // namespace

TransformerConfig TransformerConfig::read(const Keys& keys) {
  const size_t blocks = keys.size_up_to("block_count", kMostBlocks);
  const size_t draft_layers = keys.count("nextn_predict_layers");
  if (draft_layers >= blocks)
    keys.reject("nextn_predict_layers", fmt::format("is {}, of only {} blocks", draft_layers, blocks));
  return {.width = keys.size("embedding_length"),
          .layers = blocks - draft_layers,
          .draft_layers = draft_layers,
          .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon")};
}

Transformer::Transformer(const Weights& weights, const Architecture& architecture, const comm::Hosts& teams)
    : config(architecture.config),
      embedding(weights, vocabulary_matrix(weights, "token_embd", config.width), config.embedding_scale),
      head(weights.at_output(), vocabulary_matrix(weights, "output", config.width), config.logits,
           weights.has("output") ? nullptr : &embedding.matrix()),
      exit(architecture.make_exit(weights.at_output())),
      stack(config.width, config.streams) {
  // An MTP block is known by its tensors, even if no key counts it.
  size_t layers = config.layers;
  while (layers > 1 && weights.layer(layers - 1).is_mtp_block()) --layers;
  require_trunk(weights, layers);
  for (const Stage& stage :
       divide_layers(weights.load(), weights.plan().hosts, teams, layers, architecture.follows_closely)) {
    const Weights placed = weights.placed(stage.plan);
    stack.add_stage(placed);
    for (size_t index = stage.layers.begin; index < stage.layers.end; ++index)
      stack.add_layer(architecture.make_layer(placed.layer(index)));
  }
  for (size_t draft = layers; draft < config.layers + config.draft_layers; ++draft)
    weights.layer(draft).ignore("");
}

Rows Transformer::forward(const Pass& pass) {
  const Pass entry = stack.at_entry(pass);
  const Rows input = stack.input(pass.batch.tokens.size());
  const Rows embedded = stream_of(input, 0, config.width);
  embedding.look_up(entry, embedded);
  for (size_t stream = 1; entry.is_lead && stream < config.streams; ++stream)
    entry.backend.copy(embedded, stream_of(input, stream, config.width));
  const Rows states = stack.apply(pass, *exit);
  return states.count == 0 ? Rows{} : head.logits(stack.at_exit(pass), states);
}

}  // namespace numoe::engine
