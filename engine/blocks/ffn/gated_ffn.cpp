#include "engine/blocks/ffn/gated_ffn.h"

namespace numoe::engine {

GatedFfn::GatedFfn(const Weights& weights, size_t width, const std::string& suffix, kernels::Glu glu)
    : glu_(glu) {
  const Plan& plan = weights.plan();
  const size_t hidden = weights.shape("ffn_down" + suffix).depth();
  const Shares hidden_rows = plan.rows_over_all(hidden);
  const Shares output_rows = plan.rows_over_all(width);
  gate_ = weights.matrix({"ffn_gate" + suffix, width, hidden}, hidden_rows);
  up_ = weights.matrix({"ffn_up" + suffix, width, hidden}, hidden_rows);
  down_ = weights.matrix({"ffn_down" + suffix, hidden, width}, output_rows);
  readers_ = Readers::of(plan.workers(), {gate_.format, up_.format});
  hidden_ = weights.by_column("ffn.hidden", hidden, hidden_rows, Readers::of(plan.workers(), {down_.format}));
  result_ = weights.by_column("ffn.result", width, output_rows, Readers::of_tokens(plan.leads()));
}

const Activations& GatedFfn::apply(const Pass& pass, Activations& input) {
  pass.backend.multiply({hidden_product(pass, pass.gathered(input, readers_))});
  pass.backend.multiply({output_product(pass, true)});
  return result_;
}

}  // namespace numoe::engine
