#include "engine/blocks/ffn/dense_and_experts.h"

#include <cmath>

namespace numoe::engine {
namespace {

std::span<const float> router_weights(const Weights& weights, size_t width) {
  std::vector<float> values = weights.values("ffn_gate_inp", width, ".scale");
  kernels::scale(values, 1 / std::sqrt(static_cast<float>(width)));
  return weights.keep(values);
}

}  // namespace

Rows DenseAndExperts::Weighting::apply(const Pass& pass, Rows input) const {
  pass.pool.for_each(input.count, input.width, [&](size_t token) {
    kernels::multiply(rows[token], input[token].data(), weights.data());
  });
  return rows.first(input.count);
}

DenseAndExperts::DenseAndExperts(const Weights& weights, const RouterConfig& config, float norm_epsilon)
    : router_(weights, config),
      dense_(weights, config.width, "", kernels::Activation::kGelu),
      experts_(weights, config, kernels::Activation::kGelu),
      for_router_{router_weights(weights, config.width),
                  weights.workspace().rows("experts.input", config.width)},
      for_dense_{weights.vector("ffn_norm", config.width),
                 weights.workspace().rows("ffn.input", config.width)},
      for_experts_{weights.vector("pre_ffw_norm_2", config.width), for_router_.rows},
      after_dense_{weights.vector("post_ffw_norm_1", config.width), norm_epsilon},
      after_experts_{weights.vector("post_ffw_norm_2", config.width), norm_epsilon} {
  weights.require_cpus("a dense FFN beside its experts");
}

Rows DenseAndExperts::apply(const Pass& pass, Rows input) {
  const ExpertBank::Companion companion{
      &dense_, pass.is_lead ? for_dense_.apply(pass, input) : for_dense_.rows.first(input.count)};
  experts_.start(pass, companion);
  const Router::Choices choices =
      router_.route(pass, pass.is_lead ? for_router_.apply(pass, input) : input, input);
  if (!pass.is_lead) for_dense_.apply(pass, input);
  const Rows result = experts_.apply(pass, choices, for_experts_.apply(pass, input), companion);
  const Rows dense = dense_.result(input.count);
  pass.pool.for_each(pass.is_lead ? input.count : 0, 2 * input.width, [&](size_t token) {
    after_experts_.apply_in_place(result[token]);
    after_dense_.apply_in_place(dense[token]);
    kernels::add_scaled(result[token], dense[token].data(), 1);
  });
  return result;
}

}  // namespace numoe::engine
