#include "engine/blocks/ffn/placed_experts.h"

namespace numoe::engine {

PlacedExperts::PlacedExperts(const Weights& weights, const MoeConfig& config)
    : experts_(weights.at_experts(), config), is_on_host_(weights.is_on_host()), active_(config.active) {
  const Weights placed = weights.at_experts();
  if (placed.plan().device == weights.plan().device) return;
  Workspace& host = weights.on_host().workspace();
  const auto [gate, up] = input_formats();
  host_input_ = weights.by_token("experts.input", host.rows("experts.input", config.width),
                                 Readers::of(placed.plan().workers(), {gate, up}));
  if (!placed.is_on_host()) {
    other_card_ = {placed.plan(), placed.workspace().rows("experts.input", config.width),
                   Activations(host.rows("experts.result", config.width))};
  } else if (weights.may_stream_experts() || weights.cached_experts() != 0) {
    borrowed_.emplace(weights, config, experts_);
  }
}

void PlacedExperts::copy_input(const Pass& pass, Rows input) {
  if (!host_input_) return;
  const Rows copy = host_input_->resize(input.count);
  if (pass.is_lead) pass.backend.copy(input, copy);
}

void PlacedExperts::post_input(const Pass& pass) const {
  if (host_input_) pass.exchanges.post(*host_input_);
}

void PlacedExperts::take_choices(const Pass& pass, std::span<backend::ExpertChoice> choices,
                                 FunctionRef<void()> meanwhile) {
  if (!await_choices(choices.size() / active_)) return meanwhile();
  pass.backend.wait([&] {
    meanwhile();
    if (borrowed_) borrowed_->prepare(pass);
  });
  if (borrowed_) borrowed_->take_aside(pass, choices);
}

const Activations& PlacedExperts::apply(const Pass& pass, Choices choices, Rows input,
                                        const SharedExpert& shared) {
  if (!await_choices(input.count)) return experts_.apply_unsorted(choices, input);
  if (other_card_) return apply_on(*other_card_, pass, choices);
  const Rows own_input = host_input_ ? pass.collected(*host_input_) : input;
  return borrowed_ ? borrowed_->apply(pass, choices, input, own_input)
                   : experts_.apply(pass, choices, own_input, shared);
}

const Activations& PlacedExperts::apply_on(OtherCard& card, const Pass& layer_pass, Choices choices) {
  const Pass pass = layer_pass.on(card.plan);
  const Rows given = host_input_->rows();
  const Rows result = card.host_result.resize(given.count);
  if (!pass.is_lead) return card.host_result;
  pass.backend.copy(given, card.input);
  pass.backend.copy(experts_.apply(pass, choices, card.input.first(given.count), {}).rows(), result);
  pass.backend.wait();
  return card.host_result;
}

}  // namespace numoe::engine
