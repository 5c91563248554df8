#include "engine/blocks/ffn/latent_experts.h"

namespace numoe::engine {
namespace {

MoeConfig with_width(MoeConfig config, size_t width) {
  config.width = width;
  return config;
}

}  // namespace

LatentExperts::LatentExperts(const Weights& weights, const MoeConfig& config, size_t latent_width,
                             float norm_epsilon)
    : router_(weights, config),
      experts_(weights, with_width(config, latent_width)),
      shared_(weights, config.width, config.shared_suffix, config.glu),
      norm_(weights.norm("ffn_routed_norm", latent_width, norm_epsilon)) {
  const Plan& plan = weights.plan();
  const Shares latent_rows = plan.rows_over_all(latent_width);
  const Shares output_rows = plan.rows_over_all(config.width);
  down_ = weights.matrix({"ffn_routed_down", config.width, latent_width}, latent_rows);
  up_ = weights.matrix({"ffn_routed_up", latent_width, config.width}, output_rows);

  const auto [shared_gate, shared_up] = shared_.input_formats();
  const auto [routed_gate, routed_up] = experts_.input_formats();
  input_readers_ = Readers::of(plan.workers(), {down_.format, shared_gate, shared_up});
  sum_readers_ = Readers::of(plan.workers(), {up_.format});
  latent_ = weights.by_column("experts.latent", latent_width, latent_rows,
                              Readers::of(plan.workers(), {routed_gate, routed_up}));
  normalized_ =
      weights.by_token("experts.normalized", weights.workspace().rows("experts.normalized", latent_width));
  result_ = weights.by_column("experts.widened", config.width, output_rows, Readers::of_tokens(plan.leads()));
}

const Activations& LatentExperts::apply(const Pass& pass, Activations& input) {
  const size_t tokens = input.count();
  router_.choose(pass, input.rows(), experts_.await_choices(tokens));
  experts_.take_choices(pass, router_.choices(), [] {});
  router_.post(pass);
  const Rows x = pass.gathered(input, input_readers_);
  const Choices choices = router_.collect(pass);
  pass.backend.multiply({{&down_, x, pass.posted(latent_, tokens)}, shared_.hidden_product(pass, x)});
  if (experts_.are_elsewhere()) {
    experts_.copy_input(pass, latent_.rows());
    pass.backend.wait();
    experts_.post_input(pass);
  }

  const Activations& sum = experts_.apply(pass, choices, pass.collected(latent_), {});
  pass.exchanges.collect(sum);
  const Rows normalized = normalized_.resize(tokens);
  pass.for_own_tokens(
      tokens, [&](Range own) { pass.normalize(norm_, sum.rows().slice(own), normalized.slice(own)); });

  const Rows result = result_.resize(tokens);
  pass.backend.multiply(
      {{&up_, pass.gathered(normalized_, sum_readers_), result}, shared_.output_product(pass, false)});
  pass.backend.accumulate({result.columns(up_.rows), shared_.result().rows().columns(up_.rows)});
  pass.exchanges.post(result_);
  return result_;
}

}  // namespace numoe::engine
