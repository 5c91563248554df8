#include "engine/blocks/ffn/routed_experts.h"

#include <algorithm>

namespace numoe::engine {
namespace {

size_t expert_width(const Weights& weights) { return weights.shape("ffn_down_exps").depth(); }

std::array<const kernels::WeightFormat*, 2> gate_and_up_formats(const Weights& weights) {
  if (weights.has("ffn_gate_up_exps")) return {weights.format("ffn_gate_up_exps"), nullptr};
  return {weights.format("ffn_gate_exps"), weights.format("ffn_up_exps")};
}

/// `load` gives a stack's matrices, and is told whether their rows are the hidden values.
std::vector<Expert> assemble_experts(
    const Weights& weights, const MoeConfig& config,
    FunctionRef<std::vector<Matrix>(const MatrixSource&, bool is_hidden)> load) {
  const size_t width = config.width;
  const size_t hidden = expert_width(weights);
  const auto hidden_source = [&](const char* name, size_t first_if_fused) {
    return weights.has("ffn_gate_up_exps")
               ? MatrixSource{"ffn_gate_up_exps", width, 2 * hidden, rows_from(first_if_fused)}
               : MatrixSource{name, width, hidden};
  };
  const std::vector<Matrix> gates = load(hidden_source("ffn_gate_exps", 0), true);
  const std::vector<Matrix> ups = load(hidden_source("ffn_up_exps", hidden), true);
  const std::vector<Matrix> downs = load({"ffn_down_exps", hidden, width}, false);
  std::vector<Expert> experts(gates.size());
  for (size_t i = 0; i < experts.size(); ++i) experts[i] = {gates[i], ups[i], downs[i]};
  return experts;
}

std::vector<Expert> load_experts(const Weights& weights, const MoeConfig& config,
                                 const ExpertShares& shares) {
  return assemble_experts(weights, config, [&](const MatrixSource& source, bool is_hidden) {
    return weights.stack(source, config.experts, shares.experts,
                         is_hidden ? shares.hidden_rows : shares.output_rows);
  });
}

}  // namespace

std::vector<Expert> outline_experts(const Weights& weights, const MoeConfig& config) {
  return assemble_experts(weights, config, [&](const MatrixSource& source, bool is_hidden) {
    return weights.outlines(source, config.experts, is_hidden ? expert_width(weights) : config.width);
  });
}

ExpertRows::ExpertRows(const Weights& weights, const MoeConfig& config)
    : hidden(weights.workspace().rows("experts.hidden", expert_width(weights), config.active)),
      outputs(weights.workspace().rows("experts.outputs", config.width, config.active)),
      sum(weights.workspace().rows("experts.result", config.width)) {}

RoutedExperts::RoutedExperts(const Weights& weights, const MoeConfig& config)
    : config_(config),
      plan_(weights.plan()),
      shares_(plan_.experts(config.experts, expert_width(weights), config.width)),
      whole_output_(plan_.whole_on_leads(config.width)),
      all_places_(plan_.whole_on_leads(weights.workspace().step_tokens() * config.active)),
      places_by_rank_(plan_.ranks),
      experts_(load_experts(weights, config, shares_)),
      input_formats_(gate_and_up_formats(weights)),
      rows_(weights, config),
      places_(2 * config.experts, rows_.outputs.count) {
  Workspace& host = weights.on_host().workspace();
  token_of_place_ = host.array<uint32_t>("experts.tokens", rows_.outputs.count);
  terms_ = host.array<backend::WeightedSum::Term>("experts.terms", rows_.outputs.count + host.step_tokens());
  weights.workspace().expect({.products = config.experts + 1});
  if (!weights.is_on_host() && weights.rank() == 0) {
    device_ = weights.accelerator();
    device_table_ = weights.keep_any(std::span<const Expert>(experts_));
  }
  if (plan_.whole_experts) return;
  hidden_ = Activations::by_column(host, "experts.hidden", rows_.hidden, shares_.hidden_rows,
                                   Readers::of(plan_.workers(), {weights.format("ffn_down_exps")}));
  sum_ = Activations::by_column(host, "experts.result", rows_.sum, shares_.output_rows,
                                Readers::of_tokens(plan_.leads()));
}

const Activations& RoutedExperts::apply(const Pass& layer_pass, Choices choices, Rows input,
                                        const SharedExpert& shared) {
  const Pass pass = layer_pass.on(plan_);
  sort(choices);
  compute_outputs(pass, input, shared);
  sum_.resize(input.count);
  if (!plan_.whole_experts) {
    add_up(pass.backend, choices, shared, rows_, {0, input.count}, shares_.output_rows[pass.rank]);
    pass.exchanges.post(sum_);
    return sum_;
  }
  // The outputs travel unsummed, since the order of a sum must not depend on who owns which expert.
  pass.exchange({outputs_transfer()});
  if (shared.ffn != nullptr) pass.exchanges.collect(shared.ffn->result());
  pass.for_own_tokens(input.count, [&](Range own) {
    add_up(pass.backend, choices, shared, rows_, own, {0, config_.width});
  });
  return sum_;
}

const Activations& RoutedExperts::apply_unsorted(Choices choices, Rows input) {
  const Rows sum = sum_.resize(input.count);
  if (device_ != nullptr) {
    device_->apply_experts({experts_[0], device_table_.data(), choices.data(), config_.glu, input,
                            rows_.hidden.first(choices.size()), rows_.outputs.first(choices.size()), sum});
  }
  return sum_;
}

void RoutedExperts::sort(Choices choices) {
  places_.sort(choices.size(), [&](size_t choice) { return choices[choice].expert; });
  for (size_t choice = 0; choice < choices.size(); ++choice)
    token_of_place_[places_.places()[choice]] = static_cast<uint32_t>(choice / config_.active);
}

void RoutedExperts::apply_unsummed(const Pass& layer_pass, Rows input) {
  const Pass pass = layer_pass.on(plan_);
  compute_outputs(pass, input, {});
  pass.exchange({outputs_transfer()});
}

void RoutedExperts::compute_outputs(const Pass& pass, Rows input, const SharedExpert& shared) {
  const auto for_each_chosen = [&](const auto& visit) {
    for (size_t own = 0, first = shares_.experts[pass.rank].begin; own < experts_.size(); ++own) {
      if (const Range places = places_.places_of_key(first + own); !places.empty())
        visit(experts_[own], places);
    }
  };
  if (shared.ffn != nullptr && !shared.has_begun)
    pass.backend.add(shared.ffn->hidden_product(pass, shared.input));
  pass.posted(hidden_, own_place_count());
  for_each_chosen([&](const Expert& expert, Range places) {
    pass.backend.add(hidden_product(expert, input, rows_, places));
  });
  pass.backend.multiply();

  if (shared.ffn != nullptr)
    pass.backend.add(shared.ffn->output_product(pass, plan_.whole_experts || !shared.is_summed));
  const Rows hidden = pass.collected(hidden_);
  for_each_chosen([&](const Expert& expert, Range places) {
    pass.backend.add({&expert.down, hidden.slice(places), rows_.outputs.slice(places)});
  });
  pass.backend.multiply();
}

comm::Transfer RoutedExperts::outputs_transfer() {
  if (!plan_.whole_experts)
    return rows_.outputs.first(own_place_count()).by_columns(shares_.output_rows, whole_output_);
  std::ranges::transform(shares_.experts, places_by_rank_.begin(),
                         [&](Range experts) { return places_.places_of_keys(experts); });
  return rows_.outputs.by_rows(places_by_rank_, all_places_);
}

void RoutedExperts::add_up(backend::Backend& backend, Choices choices, const SharedExpert& shared,
                           const ExpertRows& rows, Range tokens, Range columns) const {
  if (columns.empty()) return;
  const size_t own_places = own_place_count();
  backend::WeightedSum::Term* term = terms_.data();
  for (size_t token = tokens.begin; token < tokens.end; ++token) {
    for (size_t choice = token * config_.active; choice < (token + 1) * config_.active; ++choice) {
      const size_t place = places_.places()[choice];
      *term++ = {(place < own_places ? rows_ : rows).outputs.row(place) + columns.begin,
                 choices[choice].weight};
    }
    if (shared.is_summed)
      *term++ = {shared.ffn->result().rows().row(token) + columns.begin,
                 shared.gates != nullptr ? shared.gates[token] : 1};
  }
  backend.sum(
      {rows.sum.slice(tokens).columns(columns), terms_.data(), config_.active + (shared.is_summed ? 1 : 0)});
}

}  // namespace numoe::engine
