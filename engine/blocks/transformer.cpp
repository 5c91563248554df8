#include "engine/blocks/transformer.h"

#include <fmt/format.h>

namespace numoe::engine {
namespace {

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
      vocabulary_(weights, config.width),
      output_norm_(config.norm(weights, "output_norm")),
      residual_(weights.workspace().rows("residual", config.width)),
      normalized_(weights.workspace().rows("normalized", config.width)) {
  for (size_t index = 0; index < config.layers; ++index)
    layers_.push_back(make_layer(weights.layer(index), index));
  for (size_t draft = 0; draft < config.draft_layers; ++draft)
    weights.layer(config.layers + draft).ignore_all();
}

Rows Transformer::forward(const Pass& pass) {
  Rows residual = residual_.first(pass.batch.tokens().size());
  if (residual.count == 0) return {};
  vocabulary_.embed(pass, config_.embedding_scale, residual);
  for (Layer& layer : layers_) {
    add_branch(pass, layer.attention_norm, *layer.attention, residual);
    // Past the last attention, a token without logits affects nothing.
    if (&layer == &layers_.back()) residual = keep_outputs(pass, residual);
    if (residual.count == 0) return {};
    add_branch(pass, layer.ffn_norm, *layer.ffn, residual);
  }
  const Rows logits = vocabulary_.logits(pass, output_norm_.apply(pass, residual, normalized_));
  if (config_.logit_scale != 1 && pass.group.rank() == 0) {
    pass.pool.for_each(logits.count, logits.width,
                       [&](size_t row) { kernels::scale(logits[row], config_.logit_scale); });
  }
  return logits;
}

void Transformer::add_branch(const Pass& pass, const RmsNorm& norm, Block& block, Rows residual) const {
  const Rows branch = block.apply(pass, norm.apply(pass, residual, normalized_));
  if (!pass.is_lead) return;
  pass.pool.for_each(residual.count, residual.width, [&](size_t token) {
    kernels::add_scaled(residual[token], branch[token].data(), config_.branch_scale);
  });
}

}  // namespace numoe::engine
