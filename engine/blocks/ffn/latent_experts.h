#pragma once

#include "engine/blocks/ffn/placed_experts.h"

namespace numoe::engine {

/// A mixture of experts whose routed ones work in a narrower space: up · norm(experts(down · x)) + shared(x).
///
/// Exchanges: those of Router; the input, if some ranks lack it; the latent; those of PlacedExperts; their
/// normalised sum; then the output's rows.
class LatentExperts final : public Block {
 public:
  LatentExperts(const Weights& weights, const MoeConfig& config, size_t latent_width, float norm_epsilon);

  const Activations& apply(const Pass& pass, Activations& input) override;
  [[nodiscard]] const Matrix& first_matrix() const override { return router_.matrix(); }

 private:
  Router router_;
  PlacedExperts experts_;
  GatedFfn shared_;
  Matrix down_;
  Norm norm_;
  Matrix up_;
  Readers input_readers_;
  Readers sum_readers_;
  Activations latent_;
  Activations normalized_;
  Activations result_;
};

}  // namespace numoe::engine
