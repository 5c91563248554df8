#pragma once

#include "engine/blocks/ffn/expert_bank.h"
#include "engine/blocks/rms_norm.h"

namespace numoe::engine {

/// A dense FFN beside a mixture of experts, each between norms of its own, as in Gemma 4.
///
/// The norms before them, and the router's, differ only in their weights. So the input is normalised with
/// none, and travels once.
class DenseAndExperts final : public Block {
 public:
  DenseAndExperts(const Weights& weights, const RouterConfig& config, float norm_epsilon);

  Rows apply(const Pass& pass, Rows input) override;

 private:
  struct Weighting {
    std::span<const float> weights;
    Rows rows;

    Rows apply(const Pass& pass, Rows input) const;
  };

  Router router_;
  GatedFfn dense_;
  ExpertBank experts_;
  Weighting for_router_;
  Weighting for_dense_;
  Weighting for_experts_;
  RmsNorm after_dense_;
  RmsNorm after_experts_;
};

}  // namespace numoe::engine
