#include "engine/blocks/transformer.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "engine/offload/offload.h"

namespace numoe::engine {
namespace {

void require_trunk(const Weights& weights, size_t layers) {
  const Weights draft = weights.layer(layers);
  if (draft.has("nextn.eh_proj") && !weights.layer(0).has("attn_norm"))
    throw Error(
        "this file has only a model's multi-token prediction block; give the file of the model itself");
  // It may be a draft block that lost some tensors, or the last layer of a model that lost its draft block.
  if (weights.site().warns && draft.has("attn_norm") && !draft.has("nextn.eh_proj")) {
    spdlog::warn(
        "block {} is skipped because of the key nextn_predict_layers, but has no nextn tensors; if it is an "
        "ordinary layer, set that key to 0",
        layers);
  }
}

Rows keep_outputs(const Pass& pass, Rows residual) {
  const std::span<const size_t> outputs = pass.batch.outputs();
  for (size_t row = 0; pass.is_lead && row < outputs.size(); ++row) {
    if (outputs[row] != row)
      pass.copy(residual.slice({outputs[row], outputs[row] + 1}), residual.slice({row, row + 1}));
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
      output_norm_(config.norm(weights.on_gpu(), "output_norm")),
      on_cpus_(weights, config.width),
      on_gpu_(weights.on_gpu(), config.width) {
  // A draft block gives itself away even if no key counts it.
  size_t layers = config.layers;
  while (layers > 1 && weights.layer(layers - 1).has("nextn.eh_proj")) --layers;
  require_trunk(weights, layers);
  size_t cpu_layers = layers;
  if (Offload* offload = weights.site().offload) {
    offload->layers = layers;
    cpu_layers -= std::min<size_t>(layers, offload->load.layers());
    device_ = offload->device;
  }
  for (size_t index = 0; index < cpu_layers; ++index)
    on_cpus_.layers.push_back(make_layer(weights.layer(index), index));
  for (size_t index = cpu_layers; index < layers; ++index)
    on_gpu_.layers.push_back(make_layer(weights.on_gpu().layer(index), index));
  for (size_t draft = layers; draft < config.layers + config.draft_layers; ++draft)
    weights.layer(draft).ignore("");
}

Rows Transformer::forward(const Pass& pass) {
  const size_t tokens = pass.batch.tokens().size();
  if (tokens == 0) return {};
  vocabulary_.embed(pass, config_.embedding_scale, on_cpus_.residual.first(tokens));
  const Rows result = run_stage(pass, on_cpus_, on_gpu_.layers.empty());
  if (on_gpu_.layers.empty()) return result;
  const Pass gpu_pass = pass.led_by_coordinator(device_);
  if (gpu_pass.is_lead) gpu_pass.copy(result, on_gpu_.residual);
  return run_stage(gpu_pass, on_gpu_, true);
}

Rows Transformer::run_stage(const Pass& pass, const Stage& stage, bool is_last) {
  Rows residual = stage.residual.first(pass.batch.tokens().size());
  for (const Layer& layer : stage.layers) {
    const Rows attended =
        layer.attention->apply(pass, layer.attention_norm.apply(pass, residual, stage.normalized));
    add_branch(pass, attended, layer.after_attention, 1, residual);
    // Past the last attention, a token without logits affects nothing.
    if (is_last && &layer == &stage.layers.back()) residual = keep_outputs(pass, residual);
    if (residual.count == 0) return {};
    const Rows mixed = layer.ffn->apply(pass, layer.ffn_norm.apply(pass, residual, stage.normalized));
    add_branch(pass, mixed, layer.after_ffn, layer.output_scale, residual);
  }
  return is_last ? vocabulary_.logits(pass, output_norm_.apply(pass, residual, stage.normalized)) : residual;
}

void Transformer::add_branch(const Pass& pass, Rows branch, const std::optional<RmsNorm>& norm,
                             float output_scale, Rows residual) const {
  if (!pass.is_lead) return;
  if (pass.gpu != nullptr) {
    const Rows addend = norm ? norm->apply(pass, branch, branch) : branch;
    return pass.gpu->apply(
        gpu::Addition{residual.table(), addend.table(), residual.width, config_.branch_scale, output_scale},
        residual.count);
  }
  pass.pool.for_each(residual.count, residual.width, [&](size_t token) {
    if (norm) norm->apply_in_place(branch[token]);
    kernels::add_scaled(residual[token], branch[token].data(), config_.branch_scale);
    if (output_scale != 1) kernels::scale(residual[token], output_scale);
  });
}

}  // namespace numoe::engine
