#include "engine/blocks/layer_stack.h"

#include <algorithm>
#include <utility>

namespace numoe::engine {

void LayerStack::add_stage(const Weights& placed) {
  const Plan& plan = placed.plan();
  stages_.push_back({{plan, {layers_.size(), layers_.size()}},
                     plan.rows_over_leads(streams_ * width_),
                     plan.whole_on_leads(streams_ * width_),
                     Residual(placed, width_, streams_),
                     Residual::rows_of(placed.on_host(), streams_ * width_)});
}

void LayerStack::add_layer(Layer layer) {
  layers_.push_back(std::move(layer));
  stages_.back().layers.end = layers_.size();
}

Weights LayerStack::beside(size_t layer, const Weights& weights) const {
  return weights.placed(
      std::ranges::find_if(stages_, [&](const Stage& stage) { return stage.layers.contains(layer); })->plan);
}

Range LayerStack::layers_on(Device device) const {
  Range layers;
  for (const Stage& stage : stages_) {
    if (stage.plan.device == device) layers = layers.hull(stage.layers);
  }
  return layers;
}

Range LayerStack::layers_of(size_t rank) const {
  const auto own =
      std::ranges::find_if(stages_, [&](const Stage& stage) { return stage.plan.team.contains(rank); });
  return own != stages_.end() ? own->layers : Range{};
}

Rows LayerStack::apply(const Pass& pass, StreamReader& exit) {
  PlacedStage* holder = &stages_.front();
  for (PlacedStage& stage : stages_) {
    if (stage.layers.empty() && &stage != &stages_.back()) continue;
    if (&stage != holder) hand_over(pass, *std::exchange(holder, &stage), stage);
    run_layers(pass.on(stage.plan), stage);
    if (stage.residual.tokens() == 0) return {};
  }
  pass.mark(Phase::kVocabulary);
  return holder->residual.read_whole(at_exit(pass), exit);
}

void LayerStack::hand_over(const Pass& pass, PlacedStage& from, PlacedStage& to) {
  Rows given = from.residual.gather(pass.on(from.plan));
  const Rows taken = to.residual.reset(given.count);
  const bool leaves_card = from.plan.device != Device::kCpu && from.plan.device != to.plan.device;
  if (leaves_card) {
    const Pass leaving = pass.on(from.plan);
    const Rows staged = from.on_host.first(given.count);
    if (leaving.is_lead) leaving.backend.copy(given, staged);
    leaving.backend.wait();
    given = staged;
  }
  if (leaves_card || from.plan.team != to.plan.team)
    pass.exchange({given.by_columns(from.sent_columns, to.needed_columns)});
  if (given.data != taken.data) pass.on(to.plan).backend.copy(given, taken);
}

void LayerStack::run_layers(const Pass& pass, PlacedStage& stage) {
  Residual& x = stage.residual;
  const auto run = [&](const Branch& branch, const Block* next) {
    x.write(pass, *branch.connection, branch.block->apply(pass, x.read(pass, *branch.connection)), next);
  };
  for (size_t index = stage.layers.begin; index < stage.layers.end; ++index) {
    const Layer& layer = layers_[index];
    pass.mark(Phase::kAttention, index);
    if (layer.prelude) layer.prelude->apply(pass, x.gather(pass));
    run(layer.attention, layer.ffn.block.get());
    // Past the last attention, a token without logits affects nothing but the log.
    const bool is_last = index + 1 == layers_.size();
    const bool logs_all = log_ && log_->keeps_all();
    if (is_last && !logs_all) x.keep_outputs(pass);
    if (x.tokens() == 0) return;
    pass.mark(Phase::kExperts, index);
    run(layer.ffn, index + 1 < stage.layers.end ? layers_[index + 1].attention.block.get() : nullptr);
    if (is_last && log_) log_->record(pass, x.gather(pass));
    if (is_last && logs_all) x.keep_outputs(pass);
  }
}

}  // namespace numoe::engine
