#include "engine/blocks/transformer.h"

#include <spdlog/spdlog.h>

#include "base/error.h"

namespace numoe::engine {
namespace {

void require_trunk(const Weights& weights, size_t layers) {
  const Weights draft = weights.layer(layers);
  if (draft.has("nextn.eh_proj") && !weights.layer(0).has("attn_norm"))
    throw Error(
        "this file has only a model's multi-token prediction block; give the file of the model itself");
  // It may be a draft block that lost some tensors, or the last layer of a model that lost its draft block.
  if (weights.site().rank == 0 && draft.has("attn_norm") && !draft.has("nextn.eh_proj")) {
    spdlog::warn(
        "block {} is skipped because of the key nextn_predict_layers, but has no nextn tensors; if it is an "
        "ordinary layer, set that key to 0",
        layers);
  }
}

Rows keep_outputs(const Pass& pass, Rows residual) {
  const std::span<const size_t> outputs = pass.batch.outputs();
  for (size_t row = 0; pass.is_lead && row < outputs.size(); ++row) {
    if (outputs[row] != row) std::ranges::copy(residual[outputs[row]], residual[row].begin());
  }
  return residual.first(outputs.size());
}

}  // namespace

TransformerConfig TransformerConfig::read(const Keys& keys) {
  const size_t blocks = keys.size("block_count");
  const size_t draft_layers = keys.count("nextn_predict_layers");
  if (draft_layers >= blocks)
    keys.reject("nextn_predict_layers", fmt::format("is {}, of only {} blocks", draft_layers, blocks));
  return {.width = keys.size("embedding_length"),
          .layers = blocks - draft_layers,
          .draft_layers = draft_layers,
          .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon")};
}

Transformer::Transformer(const Weights& weights, const TransformerConfig& config,
                         FunctionRef<Layer(const Weights&, size_t)> make_layer)
    : config_(config),
      vocabulary_(weights, config.width, config.logits),
      output_norm_(config.norm(weights, "output_norm")),
      residual_(weights.workspace().rows("residual", config.width)),
      normalized_(weights.workspace().rows("normalized", config.width)) {
  // A draft block gives itself away even if no key counts it.
  size_t layers = config.layers;
  while (layers > 1 && weights.layer(layers - 1).has("nextn.eh_proj")) --layers;
  require_trunk(weights, layers);
  for (size_t index = 0; index < layers; ++index) layers_.push_back(make_layer(weights.layer(index), index));
  for (size_t draft = layers; draft < config.layers + config.draft_layers; ++draft)
    weights.layer(draft).ignore("");
}

Rows Transformer::forward(const Pass& pass) {
  Rows residual = residual_.first(pass.batch.tokens().size());
  if (residual.count == 0) return {};
  vocabulary_.embed(pass, config_.embedding_scale, residual);
  for (Layer& layer : layers_) {
    const Rows attended =
        layer.attention->apply(pass, layer.attention_norm.apply(pass, residual, normalized_));
    add_branch(pass, attended, layer.after_attention, 1, residual);
    // Past the last attention, a token without logits affects nothing.
    if (&layer == &layers_.back()) residual = keep_outputs(pass, residual);
    if (residual.count == 0) return {};
    const Rows mixed = layer.ffn->apply(pass, layer.ffn_norm.apply(pass, residual, normalized_));
    add_branch(pass, mixed, layer.after_ffn, layer.output_scale, residual);
  }
  return vocabulary_.logits(pass, output_norm_.apply(pass, residual, normalized_));
}

void Transformer::add_branch(const Pass& pass, Rows branch, const std::optional<RmsNorm>& norm,
                             float output_scale, Rows residual) const {
  if (!pass.is_lead) return;
  pass.pool.for_each(residual.count, residual.width, [&](size_t token) {
    if (norm) norm->apply_in_place(branch[token]);
    kernels::add_scaled(residual[token], branch[token].data(), config_.branch_scale);
    if (output_scale != 1) kernels::scale(residual[token], output_scale);
  });
}

}  // namespace numoe::engine
