#pragma once

#include <optional>
#include <variant>

#include "backend/cuda/places.h"
#include "backend/cuda/runtime.h"
#include "backend/routing.h"
#include "backend/stream_operations.h"

namespace numoe::backend::cuda {

/// out = activation(in) ⊙ factors, either of which may be absent.
struct Elementwise {
  Rows in;
  Rows out;
  std::optional<kernels::Activation> activation;
  const float* factors = nullptr;
  size_t factor_stride = 0;  ///< From one token to the next.
};

// The arguments of Backend::gate_tokens and of Backend::square_heads.
struct TokenGates {
  Rows in;
  const float* weights;
  float* gates;
};
struct HeadSquares {
  Rows in;
  Rows out;
};

/// The last part of Accelerator::apply_experts.
struct ChosenSum {
  Rows out;
  Rows outputs;  ///< A row for each choice.
  const ExpertChoice* choices;
  size_t active;
};

/// Operations that stay within a token. Each is far shorter than a launch, so a series shares one.
struct TokenSteps {
  using Step =
      std::variant<HeadTransform, Addition, WeightedSum, ChosenSum, Elementwise, TokenGates, HeadSquares,
                   NormOverHeads, StreamMix, StreamUpdate, SinkhornWeights, SoftmaxWeights, MatchGate>;

  const Place* places;
  size_t tokens;
  size_t count;
  std::array<Step, 6> steps;
};

void launch_token_steps(const Queue& queue, const TokenSteps& job);
void launch_routing(const Queue& queue, const Routing& routing);

/// The generation of GPUs for which the kernels that this one would run were compiled; 0 if there are none.
int compiled_generation();

}  // namespace numoe::backend::cuda
