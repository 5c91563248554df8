#include "engine/blocks/ffn/expert.h"

namespace numoe::engine {

std::vector<Expert> load_experts(const Weights& weights, const RouterConfig& config,
                                 const ExpertShares& shares) {
  const size_t width = config.width;
  const size_t hidden = expert_width(weights);
  const auto load_hidden = [&](const char* name, size_t first_if_fused) {
    return weights.stack(weights.has("ffn_gate_up_exps")
                             ? MatrixSource{"ffn_gate_up_exps", width, 2 * hidden, rows_from(first_if_fused)}
                             : MatrixSource{name, width, hidden},
                         config.experts, shares.experts, shares.hidden_rows);
  };
  const std::vector<Matrix> gates = load_hidden("ffn_gate_exps", 0);
  const std::vector<Matrix> ups = load_hidden("ffn_up_exps", hidden);
  const std::vector<Matrix> downs =
      weights.stack({"ffn_down_exps", hidden, width}, config.experts, shares.experts, shares.output_rows);
  std::vector<Expert> experts(gates.size());
  for (size_t i = 0; i < experts.size(); ++i) experts[i] = {gates[i], ups[i], downs[i]};
  return experts;
}

ExpertSlots::ExpertSlots(const Weights& weights, const RouterConfig& config)
    : experts_(config.experts),
      active_(config.active),
      buckets_(2 * experts_, weights.workspace().step_tokens() * active_),
      token_of_slot_(weights.workspace().array<uint32_t>("experts.tokens",
                                                         weights.workspace().step_tokens() * active_)) {}

void ExpertSlots::sort(Router::Choices choices, std::span<const uint8_t> aside) {
  buckets_.sort(choices.size(), [&](size_t choice) {
    const size_t expert = choices[choice].expert;
    return aside.empty() || aside[expert] == 0 ? expert : experts_ + expert;
  });
  for (size_t choice = 0; choice < choices.size(); ++choice)
    token_of_slot_[of_choice(choice)] = static_cast<uint32_t>(choice / active_);
}

ExpertRows::ExpertRows(const Weights& weights, const RouterConfig& config, kernels::Activation kind)
    : activation(kind),
      hidden(weights.workspace().rows("experts.hidden", expert_width(weights), config.active)),
      outputs(weights.workspace().rows("experts.outputs", config.width, config.active)) {}

}  // namespace numoe::engine
