#include "engine/blocks/transformer.h"

#include <spdlog/spdlog.h>

#include <numeric>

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

/// The layers of each team, in proportion to the capacity of its ranks.
Shares divide_layers(const Site& first, size_t layers, Transformer::LayerTest follows_closely) {
  std::vector<uint64_t> capacities;
  for (const Site* site = &first; site != nullptr; site = site->next_team) {
    const auto own = std::span(site->plan.capacities).subspan(site->plan.team.begin, site->plan.team.size());
    capacities.push_back(std::reduce(own.begin(), own.end()));
  }
  Shares shares = apportion(layers, capacities);
  for (size_t team = 1; team < shares.size(); ++team) {
    size_t& cut = shares[team].begin;
    while (cut < layers && follows_closely(cut)) ++cut;
    shares[team - 1].end = cut;
  }
  return shares;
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

Transformer::Stage::Stage(const Weights& weights, size_t width, Range own_layers)
    : plan(weights.plan()),
      device(weights.is_on_gpu() ? weights.site().offload->device : nullptr),
      layers(own_layers),
      sent_columns(plan.rows_over_leads(width)),
      needed_columns(plan.whole_on_leads(width)),
      residual(weights.workspace().rows("residual", width)),
      normalized(weights.workspace().rows("normalized", width)) {}

Transformer::Transformer(const Weights& weights, const TransformerConfig& config,
                         FunctionRef<Layer(const Weights&, size_t)> make_layer, LayerTest follows_closely)
    : config_(config),
      vocabulary_(weights, config.width, config.logits),
      output_norm_(config.norm(weights.on_gpu(), "output_norm")) {
  // A draft block gives itself away even if no key counts it.
  size_t layers = config.layers;
  while (layers > 1 && weights.layer(layers - 1).has("nextn.eh_proj")) --layers;
  require_trunk(weights, layers);
  size_t cpu_layers = layers;
  if (Offload* offload = weights.site().offload) {
    offload->layers = layers;
    cpu_layers -= std::min<size_t>(layers, offload->load.layers());
  }
  const auto add_stage = [&](const Weights& placed, Range own) {
    stages_.emplace_back(placed, config.width, own);
    for (size_t index = own.begin; index < own.end; ++index)
      layers_.push_back(make_layer(placed.layer(index), index));
  };
  const Site* site = &weights.site();
  for (const Range own : divide_layers(*site, cpu_layers, follows_closely))
    add_stage(Weights(*std::exchange(site, site->next_team)), own);
  add_stage(weights.on_gpu(), {cpu_layers, layers});
  for (size_t draft = layers; draft < config.layers + config.draft_layers; ++draft)
    weights.layer(draft).ignore("");
}

Range Transformer::layers_of(size_t rank) const {
  return std::ranges::find_if(stages_, [&](const Stage& stage) { return stage.plan.team.contains(rank); })
      ->layers;
}

Rows Transformer::forward(const Pass& pass) {
  const auto pass_of = [&](const Stage& stage) { return pass.led_by(stage.plan.leads(), stage.device); };
  const Stage* holder = &stages_.front();
  Rows residual = holder->residual.first(pass.batch.tokens().size());
  if (residual.count == 0) return {};
  vocabulary_.embed(pass_of(*holder), config_.embedding_scale, residual);
  for (const Stage& stage : stages_) {
    if (stage.layers.empty() && &stage != &stages_.back()) continue;
    residual = hand_over(pass_of(stage), *std::exchange(holder, &stage), stage, residual);
    residual = run_layers(pass_of(stage), stage, residual);
    if (residual.count == 0) return {};
  }
  pass.mark(Phase::kVocabulary);
  const Pass end = pass_of(*holder);
  return vocabulary_.logits(end, output_norm_.apply(end, residual, holder->normalized));
}

Rows Transformer::hand_over(const Pass& pass, const Stage& from, const Stage& to, Rows residual) {
  if (from.plan.team != to.plan.team)
    pass.exchange({residual.by_columns(from.sent_columns, to.needed_columns)});
  if (pass.gpu != nullptr) pass.copy(residual, to.residual);
  return to.residual.first(residual.count);
}

Rows Transformer::run_layers(const Pass& pass, const Stage& stage, Rows residual) {
  for (const Layer& layer : std::span(layers_).subspan(stage.layers.begin, stage.layers.size())) {
    const auto index = static_cast<size_t>(&layer - layers_.data());
    pass.mark(Phase::kAttention, index);
    const Rows attended =
        layer.attention->apply(pass, layer.attention_norm.apply(pass, residual, stage.normalized));
    add_branch(pass, attended, layer.after_attention, 1, residual);
    // Past the last attention, a token without logits affects nothing.
    if (&layer == &layers_.back()) residual = keep_outputs(pass, residual);
    if (residual.count == 0) break;
    pass.mark(Phase::kExperts, index);
    const Rows mixed = layer.ffn->apply(pass, layer.ffn_norm.apply(pass, residual, stage.normalized));
    add_branch(pass, mixed, layer.after_ffn, layer.output_scale, residual);
  }
  return residual;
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
