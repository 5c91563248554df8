#include "engine/blocks/ffn/mixture_of_experts.h"

namespace numoe::engine {

Rows MixtureOfExperts::ScaledInput::apply(const Pass& pass, Rows input, Range tokens) const {
  if (factors != nullptr) pass.backend.scale_inputs(input.slice(tokens), factors, scaled.slice(tokens));
  return rows_for(input);
}

MixtureOfExperts::MixtureOfExperts(const Weights& weights, const MoeConfig& config, const MoeNorms& norms)
    : norms_(norms), router_(weights, config), experts_(weights, config) {
  const bool has_norms = norms.before_router != nullptr;
  if (has_norms) {
    for_router_ = {norms.before_router, weights.workspace().rows("experts.input", config.width)};
    for_shared_ = {norms.before_shared, weights.workspace().rows("ffn.input", config.width)};
    // Unless they are on their way to the host meanwhile, these can wait until the router is done.
    for_routed_ = {norms.before_routed, experts_.are_elsewhere()
                                            ? weights.workspace().rows("experts.scaled", config.width)
                                            : for_router_.scaled};
  }
  if (config.needs_shared_expert || weights.has("ffn_down" + config.shared_suffix))
    add_shared_expert(weights, config);

  const auto [gate, up] = experts_.input_formats();
  const auto [shared_gate, shared_up] =
      joining_.ffn != nullptr ? joining_.ffn->input_formats() : experts_.input_formats();
  const Range workers = weights.plan().workers();
  readers_ = has_norms ? Readers{workers} : Readers::of(workers, {gate, up, shared_gate, shared_up});
}

void MixtureOfExperts::add_shared_expert(const Weights& weights, const MoeConfig& config) {
  const bool is_summed = norms_.before_router == nullptr;
  GatedFfn& ffn =
      shared_.emplace(weights, config.width, config.shared_suffix, config.shared_glu.value_or(config.glu));
  if (is_summed && weights.has("ffn_gate_inp_shexp")) {
    shared_gate_ = weights.vector("ffn_gate_inp_shexp", config.width);
    const std::span gates =
        weights.workspace().array<float>("experts.shared_gates", weights.workspace().step_tokens());
    gates_ = weights.by_token("experts.shared_gates", {gates.data(), gates.size(), 1, 1},
                              {weights.plan().workers()});
  }
  // On the host, the shared expert joins the jobs of the others, which saves barriers and exchanges. Another
  // device runs it while the host works on those.
  if (weights.is_on_host()) joining_ = {&ffn, {}, false, is_summed, gates_.rows().data};
}

const Activations& MixtureOfExperts::apply(const Pass& pass, Activations& input) {
  const size_t tokens = input.count();
  const Choices choices = route(pass, input);
  if (for_routed_.factors != nullptr && !experts_.are_elsewhere()) {
    pass.exchanges.collect(input);
    if (joining_.ffn != nullptr && !joining_.has_begun) for_shared_.apply(pass, input.rows(), {0, tokens});
    for_routed_.apply(pass, input.rows(), {0, tokens});
  }
  const Activations& routed =
      experts_.apply(pass, choices, for_routed_.rows_for(pass.collected(input)), joining_);
  if (!shared_ || joining_.is_summed) return routed;

  const Activations& result = shared_->result();
  pass.exchanges.collect(result);
  pass.exchanges.collect(routed);
  pass.for_own_tokens(tokens, [&](Range own) {
    const Rows sum = result.rows().slice(own);
    if (norms_.after_shared.size != 0) pass.normalize(norms_.after_shared, sum, sum);
    pass.backend.accumulate({.sum = sum,
                             .addend = routed.rows().slice(own),
                             .norm = norms_.after_routed,
                             .gates = shared_gate_.empty() ? nullptr : gates_.rows().row(own.begin)});
  });
  return result;
}

Choices MixtureOfExperts::route(const Pass& pass, Activations& input) {
  const Rows x = input.rows();
  const Rows gates = gates_.resize(shared_gate_.empty() ? 0 : x.count);
  input.set_readers(readers_);
  pass.for_own_tokens(x.count, [&](Range own) {
    if (experts_.are_elsewhere()) for_routed_.apply(pass, x, own);
    for_router_.apply(pass, x, own);
    if (gates.count != 0) pass.backend.gate_tokens(x.slice(own), shared_gate_.data(), gates.row(own.begin));
  });
  experts_.copy_input(pass, for_routed_.rows_for(x));
  // The router has too few rows for all threads, so the shared expert begins beside it if its input is there.
  joining_.input = for_shared_.rows_for(x);
  joining_.has_begun = joining_.ffn != nullptr && !input.must_travel();
  if (joining_.has_begun)
    pass.backend.add(joining_.ffn->hidden_product(pass, for_shared_.apply(pass, x, {0, x.count})));
  router_.choose(pass, for_router_.rows_for(x), experts_.await_choices(x.count));
  experts_.take_choices(pass, router_.choices(), [&] {
    if (!shared_ || joining_.ffn != nullptr || !pass.is_lead) return;
    pass.backend.multiply({shared_->hidden_product(pass, for_shared_.apply(pass, x, {0, x.count}))});
    pass.backend.multiply({shared_->output_product(pass, false)});
  });

  // The choices go first, since the experts' job cannot be cut into tasks without them.
  router_.post(pass);
  pass.exchanges.post(gates_);
  pass.exchanges.post(input);
  experts_.post_input(pass);
  pass.exchanges.collect(gates_);
  return router_.collect(pass);
}

}  // namespace numoe::engine
