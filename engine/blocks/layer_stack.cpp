#include "engine/blocks/layer_stack.h"

#include "engine/offload/offload.h"

namespace numoe::engine {
namespace {

Rows keep_outputs(const Pass& pass, Rows residual) {
  const std::span<const size_t> outputs = pass.batch.outputs();
  for (size_t row = 0; pass.is_lead && row < outputs.size(); ++row) {
    if (outputs[row] != row)
      pass.copy(residual.slice({outputs[row], outputs[row] + 1}), residual.slice({row, row + 1}));
  }
  return residual.first(outputs.size());
}

}  // namespace

void LayerStack::add_stage(const Weights& placed) {
  const Plan& plan = placed.plan();
  if (!stages_.empty() && stages_.back().plan.is_gpu && !placed.is_on_gpu())
    throw gpu::Unusable("a drafter's layers would return from the GPU to the CPUs; raise -ngl");
  stages_.push_back({.plan = plan,
                     .device = placed.is_on_gpu() ? placed.site().offload->device : nullptr,
                     .layers = {layers_.size(), layers_.size()},
                     .sent_columns = plan.rows_over_leads(width_),
                     .needed_columns = plan.whole_on_leads(width_),
                     .residual = placed.workspace().rows("residual", width_),
                     .normalized = placed.workspace().rows("normalized", width_)});
}

void LayerStack::add_layer(Layer layer) {
  layers_.push_back(std::move(layer));
  stages_.back().layers.end = layers_.size();
}

const Plan& LayerStack::plan_of(size_t layer) const {
  return std::ranges::find_if(stages_, [&](const Stage& stage) { return stage.layers.contains(layer); })
      ->plan;
}

Range LayerStack::layers_of(size_t rank) const {
  return std::ranges::find_if(stages_, [&](const Stage& stage) { return stage.plan.team.contains(rank); })
      ->layers;
}

Rows LayerStack::apply(const Pass& pass, const RmsNorm& norm) {
  const Stage* holder = &stages_.front();
  Rows residual = input(pass.batch.tokens().size());
  for (const Stage& stage : stages_) {
    if (stage.layers.empty() && &stage != &stages_.back()) continue;
    residual = hand_over(stage.lead(pass), *std::exchange(holder, &stage), stage, residual);
    residual = run_layers(stage.lead(pass), stage, residual);
    if (residual.count == 0) return {};
  }
  pass.mark(Phase::kVocabulary);
  return norm.apply(at_exit(pass), residual, holder->normalized);
}

Rows LayerStack::hand_over(const Pass& pass, const Stage& from, const Stage& to, Rows residual) {
  if (from.plan.team != to.plan.team)
    pass.exchange({residual.by_columns(from.sent_columns, to.needed_columns)});
  if (pass.gpu != nullptr) pass.copy(residual, to.residual);
  return to.residual.first(residual.count);
}

Rows LayerStack::run_layers(const Pass& pass, const Stage& stage, Rows residual) {
  for (const Layer& layer : std::span(layers_).subspan(stage.layers.begin, stage.layers.size())) {
    const auto index = static_cast<size_t>(&layer - layers_.data());
    pass.mark(Phase::kAttention, index);
    const Rows attended =
        layer.attention->apply(pass, layer.attention_norm.apply(pass, residual, stage.normalized));
    add_branch(pass, attended, layer.after_attention, 1, residual);
    // Past the last attention, a token without logits affects nothing but the log.
    const bool is_last = &layer == &layers_.back();
    const bool logs_all = log_ && log_->keeps_all();
    if (is_last && !logs_all) residual = keep_outputs(pass, residual);
    if (residual.count == 0) break;
    pass.mark(Phase::kExperts, index);
    const Rows mixed = layer.ffn->apply(pass, layer.ffn_norm.apply(pass, residual, stage.normalized));
    add_branch(pass, mixed, layer.after_ffn, layer.output_scale, residual);
    if (is_last && log_) log_->record(pass, residual);
    if (is_last && logs_all) residual = keep_outputs(pass, residual);
  }
  return residual;
}

void LayerStack::add_branch(const Pass& pass, Rows branch, const std::optional<RmsNorm>& norm,
                            float output_scale, Rows residual) const {
  if (!pass.is_lead) return;
  if (pass.gpu != nullptr) {
    const Rows addend = norm ? norm->apply(pass, branch, branch) : branch;
    return pass.gpu->apply(
        gpu::Addition{residual.table(), addend.table(), residual.width, branch_scale_, output_scale},
        residual.count);
  }
  pass.pool.for_each(residual.count, residual.width, [&](size_t token) {
    if (norm) norm->apply_in_place(branch[token]);
    kernels::add_scaled(residual[token], branch[token].data(), branch_scale_);
    if (output_scale != 1) kernels::scale(residual[token], output_scale);
  });
}

}  // namespace numoe::engine
