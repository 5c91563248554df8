#include "engine/blocks/ffn/expert_bank.h"

#include "kernels/vector_math.h"

namespace numoe::engine {

ExpertBank::ExpertBank(const Weights& weights, const RouterConfig& config, kernels::Activation activation)
    : active_(config.active),
      activation_(activation),
      whole_experts_(weights.plan().whole_experts),
      slots_(config.experts, weights.workspace().step_tokens() * config.active) {
  const Plan& plan = weights.plan();
  const size_t width = config.width;
  const size_t hidden = weights.shape("ffn_down_exps").depth();
  shares_ = plan.experts(config.experts, hidden, width);
  experts_ = weights.own(shares_.experts);
  output_rows_ = weights.own(shares_.output_rows);
  whole_hidden_ = plan.whole_on_all(hidden);
  whole_output_ = plan.whole_on_leads(width);

  const auto source = [&](const char* name, size_t first_if_fused) {
    return weights.has("ffn_gate_up_exps")
               ? MatrixSource{"ffn_gate_up_exps", width, 2 * hidden, rows_from(first_if_fused)}
               : MatrixSource{name, width, hidden};
  };
  gates_ = weights.stack(source("ffn_gate_exps", 0), config.experts, shares_.experts, shares_.hidden_rows);
  ups_ = weights.stack(source("ffn_up_exps", hidden), config.experts, shares_.experts, shares_.hidden_rows);
  downs_ =
      weights.stack({"ffn_down_exps", hidden, width}, config.experts, shares_.experts, shares_.output_rows);

  Workspace& workspace = weights.workspace();
  workspace.expect_products(config.experts + 1);
  hidden_ = workspace.rows("experts.hidden", hidden, active_);
  outputs_ = workspace.rows("experts.outputs", width, active_);
  result_ = workspace.rows("experts.result", width);
  token_of_slot_ = workspace.array<uint32_t>("experts.tokens", outputs_.count);
  all_slots_ = plan.whole_on_leads(outputs_.count);
  slots_by_rank_.resize(plan.ranks);
}

Rows ExpertBank::apply(const Pass& pass, Router::Choices choices, Rows input, const Companion& companion) {
  using comm::kNoTransfer;
  const size_t tokens = input.count;
  const GatedFfn* ffn = companion.ffn;
  sort_into_slots(choices);
  if (ffn != nullptr) pass.products.add(ffn->hidden_product(companion.input));
  compute_hidden(pass, input);
  pass.exchange({whole_experts_
                     ? kNoTransfer
                     : hidden_.first(choices.size()).by_columns(shares_.hidden_rows, whole_hidden_),
                 ffn != nullptr ? ffn->hidden_transfer(tokens) : kNoTransfer});
  if (ffn != nullptr) pass.products.add(ffn->output_product(tokens));
  compute_outputs(pass);

  const Rows result = result_.first(tokens);
  const bool companion_travels = ffn != nullptr && (whole_experts_ || companion.weights.empty());
  const comm::Transfer companion_result = companion_travels ? ffn->output_transfer(tokens) : kNoTransfer;
  if (whole_experts_) {
    // The outputs travel unsummed, since the order of a sum must not depend on who owns which expert.
    std::ranges::transform(shares_.experts, slots_by_rank_.begin(),
                           [&](Range experts) { return slots_.slots_of_keys(experts); });
    pass.exchange({outputs_.by_rows(slots_by_rank_, all_slots_), companion_result});
    if (pass.is_lead) add_up(pass, choices, companion, result, {0, result.width});
  } else {
    add_up(pass, choices, companion, result, output_rows_);
    pass.exchange({result.by_columns(shares_.output_rows, whole_output_), companion_result});
  }
  return result;
}

void ExpertBank::sort_into_slots(Router::Choices choices) {
  slots_.sort(choices.size(), [&](size_t choice) { return choices[choice].expert; });
  for (size_t choice = 0; choice < choices.size(); ++choice) {
    token_of_slot_[slots_.slot_of(choice)] = static_cast<uint32_t>(choice / active_);
  }
}

void ExpertBank::compute_hidden(const Pass& pass, Rows input) const {
  for (size_t own = 0; own < experts_.size(); ++own) {
    const Range slots = slots_.slots_of_key(experts_.begin + own);
    if (!slots.empty())
      pass.products.add(
          {&gates_[own], input, hidden_.slice(slots), &ups_[own], activation_, &token_of_slot_[slots.begin]});
  }
  pass.products.run();
}

void ExpertBank::compute_outputs(const Pass& pass) const {
  for (size_t own = 0; own < experts_.size(); ++own) {
    const Range slots = slots_.slots_of_key(experts_.begin + own);
    if (!slots.empty()) pass.products.add({&downs_[own], hidden_.slice(slots), outputs_.slice(slots)});
  }
  pass.products.run();
}

void ExpertBank::add_up(const Pass& pass, Router::Choices choices, const Companion& companion, Rows result,
                        Range columns) const {
  constexpr size_t kPartColumns = 1024;
  const size_t parts = ceil_div(columns.size(), kPartColumns);
  pass.pool.for_each(result.count * parts, kPartColumns * active_, [&](size_t index) {
    const size_t token = index / parts;
    const Range part =
        even_share(columns.size(), parts, index % parts, kernels::kPanelRows).shifted(columns.begin);
    const std::span<float> sum = result.columns(part)[token];
    std::ranges::fill(sum, 0.0F);
    for (size_t choice = token * active_; choice < (token + 1) * active_; ++choice) {
      kernels::add_scaled(sum, outputs_.columns(part)[slots_.slot_of(choice)].data(), choices[choice].weight);
    }
    if (!companion.weights.empty())
      kernels::add_scaled(sum, companion.ffn->result(result.count).columns(part)[token].data(),
                          companion.weights[token]);
  });
}

}  // namespace numoe::engine
