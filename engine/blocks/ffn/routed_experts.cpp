#include "engine/blocks/ffn/routed_experts.h"

#include "kernels/vector_math.h"

namespace numoe::engine {

RoutedExperts::RoutedExperts(const Weights& weights, const RouterConfig& config)
    : router_(weights, config),
      experts_(weights, config, kernels::Activation::kSilu),
      shared_weights_(
          weights.workspace().array<float>("experts.shared_weights", weights.workspace().step_tokens())) {
  if (!config.has_shared_expert(weights)) return;
  shared_.emplace(weights, config.width, "_shexp");
  shared_gate_ = weights.optional_vector("ffn_gate_inp_shexp", config.width);
}

Rows RoutedExperts::apply(const Pass& pass, Rows input) {
  if (!shared_) return experts_.apply(pass, router_.route(pass, input, input), input, {});
  const ExpertBank::Companion shared{&*shared_, input, shared_weights_};
  experts_.start(pass, shared);
  const Router::Choices choices = router_.route(pass, input, input);
  pass.pool.for_each(input.count, shared_gate_.size(), [&](size_t token) {
    shared_weights_[token] =
        shared_gate_.empty() ? 1 : kernels::sigmoid(kernels::dot(shared_gate_, input[token].data()));
  });
  return experts_.apply(pass, choices, input, shared);
}

}  // namespace numoe::engine
