#include "engine/blocks/ffn/expert_bank.h"

#include "kernels/vector_math.h"

namespace numoe::engine {

ExpertBank::ExpertBank(const Weights& weights, const RouterConfig& config, kernels::Activation activation)
    : active_(config.active),
      whole_experts_(weights.plan().whole_experts),
      companion_starts_early_(weights.plan().leads() == weights.plan().workers()),
      shares_(weights.plan().experts(config.experts, expert_width(weights), config.width)),
      first_expert_(weights.own(shares_.experts).begin),
      output_rows_(weights.own(shares_.output_rows)),
      whole_hidden_(weights.plan().whole_on_all(expert_width(weights))),
      whole_output_(weights.plan().whole_on_leads(config.width)),
      all_slots_(weights.plan().whole_on_leads(weights.workspace().step_tokens() * active_)),
      slots_by_rank_(weights.plan().ranks),
      experts_(load_experts(weights, config, shares_)),
      slots_(weights, config),
      rows_(weights, config, activation),
      result_(weights.workspace().rows("experts.result", config.width)) {
  weights.workspace().expect_products(config.experts + 1);
}

Rows ExpertBank::apply(const Pass& pass, Router::Choices choices, Rows input, const Companion& companion) {
  slots_.sort(choices);
  compute_outputs(pass, slots_, input, companion);

  const Rows result = result_.first(input.count);
  const bool companion_travels = companion.ffn != nullptr && (whole_experts_ || companion.weights.empty());
  const comm::Transfer companion_result =
      companion_travels ? companion.ffn->output_transfer(input.count) : comm::kNoTransfer;
  if (whole_experts_) {
    // The outputs travel unsummed, since the order of a sum must not depend on who owns which expert.
    pass.exchange({outputs_transfer(slots_), companion_result});
    if (pass.is_lead) add_up(pass, choices, companion, result, {0, result.width});
  } else {
    add_up(pass, choices, companion, result, output_rows_);
    pass.exchange({result.by_columns(shares_.output_rows, whole_output_), companion_result});
  }
  return result;
}

Rows ExpertBank::apply_unsummed(const Pass& pass, const ExpertSlots& slots, Rows input) {
  compute_outputs(pass, slots, input, {});
  pass.exchange({outputs_transfer(slots)});
  return rows_.outputs.first(slots.count());
}

void ExpertBank::compute_outputs(const Pass& pass, const ExpertSlots& slots, Rows input,
                                 const Companion& companion) const {
  using comm::kNoTransfer;
  const GatedFfn* ffn = companion.ffn;
  if (ffn != nullptr && !companion_starts_early_) pass.add(ffn->hidden_product(companion.input));
  for (size_t own = 0; own < experts_.size(); ++own) {
    if (const Range chosen = slots.of_expert(first_expert_ + own); !chosen.empty())
      pass.add(rows_.hidden_product(experts_[own], input, slots, chosen));
  }
  pass.multiply();
  pass.exchange({whole_experts_
                     ? kNoTransfer
                     : rows_.hidden.first(slots.count()).by_columns(shares_.hidden_rows, whole_hidden_),
                 ffn != nullptr ? ffn->hidden_transfer(input.count) : kNoTransfer});
  if (ffn != nullptr) pass.add(ffn->output_product(input.count));
  for (size_t own = 0; own < experts_.size(); ++own) {
    if (const Range chosen = slots.of_expert(first_expert_ + own); !chosen.empty())
      pass.add(rows_.output_product(experts_[own], chosen));
  }
  pass.multiply();
}

comm::Transfer ExpertBank::outputs_transfer(const ExpertSlots& slots) {
  if (!whole_experts_)
    return rows_.outputs.first(slots.count()).by_columns(shares_.output_rows, whole_output_);
  std::ranges::transform(shares_.experts, slots_by_rank_.begin(),
                         [&](Range experts) { return slots.of_experts(experts); });
  return rows_.outputs.by_rows(slots_by_rank_, all_slots_);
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
      kernels::add_scaled(sum, rows_.outputs.columns(part)[slots_.of_choice(choice)].data(),
                          choices[choice].weight);
    }
    if (!companion.weights.empty())
      kernels::add_scaled(sum, companion.ffn->result(result.count).columns(part)[token].data(),
                          companion.weights[token]);
  });
}

}  // namespace numoe::engine
