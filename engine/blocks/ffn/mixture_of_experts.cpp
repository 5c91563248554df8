#include "engine/blocks/ffn/mixture_of_experts.h"

namespace numoe::engine {

Rows MixtureOfExperts::ScaledInput::apply(const Pass& pass, Rows input, Range tokens) const {
  if (factors != nullptr) pass.backend.scale_inputs(input.slice(tokens), factors, scaled.slice(tokens));
  return rows_for(input);
}

MixtureOfExperts::MixtureOfExperts(const Weights& weights, const MoeConfig& config, const MoeNorms& norms)
    : norms_(norms), router_(weights, config), experts_(weights.at_experts(), config) {
  const bool has_norms = norms.before_router != nullptr;
  if (has_norms) {
    weights.require(Feature::kScaledInputs);
    for_router_ = {norms.before_router, weights.workspace().rows("experts.input", config.width)};
    for_shared_ = {norms.before_shared, weights.workspace().rows("ffn.input", config.width)};
    for_routed_ = {norms.before_routed, for_router_.scaled};
  }
  if (config.active > backend::WeightedSum::kUsualMostTerms) weights.require(Feature::kManyExperts);
  for (const char* name : {"ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps", "ffn_down_exps"}) {
    if (weights.has(name, ".bias")) weights.require(Feature::kExpertBiases);
  }
  if (weights.at_experts().plan().device != weights.plan().device) {
    host_input_ =
        weights.by_token("experts.input", weights.on_host().workspace().rows("experts.input", config.width));
    if (weights.may_stream_experts()) stream_.emplace(weights, config, experts_);
  }
  if (config.needs_shared_expert || weights.has("ffn_down" + config.shared_suffix))
    add_shared_expert(weights, config);

  const auto [gate, up] = experts_.input_formats();
  const auto [shared_gate, shared_up] =
      joining_.ffn != nullptr ? joining_.ffn->input_formats() : experts_.input_formats();
  const Range workers = weights.at_experts().plan().workers();
  readers_ = has_norms ? Readers{workers} : Readers::of(workers, {gate, up, shared_gate, shared_up});
}

void MixtureOfExperts::add_shared_expert(const Weights& weights, const MoeConfig& config) {
  const bool is_summed = norms_.before_router == nullptr;
  GatedFfn& ffn =
      shared_.emplace(weights, config.width, config.shared_suffix, config.shared_glu.value_or(config.glu));
  if (is_summed && weights.has("ffn_gate_inp_shexp")) {
    weights.require(Feature::kSharedExpertGate);
    shared_gate_ = weights.vector("ffn_gate_inp_shexp", config.width);
    const std::span gates =
        weights.workspace().array<float>("experts.shared_gates", weights.workspace().step_tokens());
    gates_ = weights.by_token("experts.shared_gates", {gates.data(), gates.size(), 1, 1},
                              {weights.plan().workers()});
  }
  // On the host, the shared expert joins the jobs of the others, which saves barriers and exchanges. Another
  // device runs it while the host routes.
  if (weights.is_on_host()) joining_ = {&ffn, {}, false, is_summed, gates_.rows().data};
}

const Activations& MixtureOfExperts::apply(const Pass& pass, Activations& input) {
  const size_t tokens = input.count();
  Activations& expert_input = host_input_ ? *host_input_ : input;
  const Choices choices = route(pass, input, expert_input);
  if (for_routed_.factors != nullptr) {
    pass.exchanges.collect(expert_input);
    if (!joining_.has_begun) for_shared_.apply(pass, input.rows(), {0, tokens});
  }
  const Rows x = for_routed_.apply(pass, pass.collected(expert_input), {0, tokens});
  const Activations& routed = stream_ && tokens >= backend::StreamBalance::kLeastTokens
                                  ? stream_->apply(pass, choices, input.rows(), x)
                                  : experts_.apply(pass, choices, x, joining_);
  if (!shared_ || joining_.is_summed) return routed;

  const Activations& result = shared_->result();
  pass.exchanges.collect(result);
  pass.exchanges.collect(routed);
  pass.for_own_tokens(tokens, [&](Range own) {
    const Rows sum = result.rows().slice(own);
    if (norms_.after_shared.size != 0) pass.normalize(norms_.after_shared, sum, sum);
    pass.backend.accumulate({sum, routed.rows().slice(own), norms_.after_routed});
  });
  return result;
}

Choices MixtureOfExperts::route(const Pass& pass, Activations& input, Activations& expert_input) {
  const Rows x = input.rows();
  const Rows gates = gates_.resize(shared_gate_.empty() ? 0 : x.count);
  expert_input.resize(x.count);
  expert_input.set_readers(readers_);
  if (pass.is_lead && &expert_input != &input) pass.backend.copy(x, expert_input.rows());
  pass.for_own_tokens(x.count, [&](Range own) {
    for_router_.apply(pass, x, own);
    if (gates.count != 0) pass.backend.gate_tokens(x.slice(own), shared_gate_.data(), gates.row(own.begin));
  });
  // The router has too few rows for all threads, so the shared expert begins beside it if its input is there.
  joining_.input = for_shared_.rows_for(x);
  joining_.has_begun = joining_.ffn != nullptr && !expert_input.must_travel();
  if (joining_.has_begun)
    pass.backend.add(joining_.ffn->hidden_product(pass, for_shared_.apply(pass, x, {0, x.count})));
  const Rows scores = router_.score(pass, for_router_.rows_for(x));
  pass.backend.wait([&] {
    if (shared_ && joining_.ffn == nullptr) shared_->apply(pass, input);
  });

  // The choices go first, since the experts' job cannot be cut into tasks without them.
  router_.choose(pass, scores);
  pass.exchanges.post(gates_);
  pass.exchanges.post(expert_input);
  pass.exchanges.collect(gates_);
  return router_.collect(pass);
}

}  // namespace numoe::engine
