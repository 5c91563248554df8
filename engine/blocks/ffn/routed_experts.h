#pragma once

#include <optional>

#include "engine/blocks/ffn/expert_bank.h"
#include "engine/offload/hybrid_experts.h"

namespace numoe::engine {

/// A mixture of gated experts, plus a shared expert if the file has one. That may have a sigmoid gate of its
/// own.
class RoutedExperts final : public Block {
 public:
  using OnGpu = HybridExperts;

  RoutedExperts(const Weights& weights, const RouterConfig& config);

  Rows apply(const Pass& pass, Rows input) override;

 private:
  Router router_;
  ExpertBank experts_;
  std::optional<GatedFfn> shared_;
  std::span<const float> shared_gate_;
  std::span<float> shared_weights_;
};

}  // namespace numoe::engine
