#pragma once

#include <optional>

#include "engine/blocks/ffn/placed_experts.h"

namespace numoe::engine {

/// For a family whose router, shared expert and routed experts each have a norm of their own before them, and
/// the experts one after them. The first three differ only in their weights. So the layer normalises the
/// input with none, and it travels once.
struct MoeNorms {
  const float* before_router = nullptr;
  const float* before_shared = nullptr;
  const float* before_routed = nullptr;
  Norm after_shared = {};
  Norm after_routed = {};
};

/// The mixture of experts (MoE): a router, its routed experts, and a shared expert if the file has one. That
/// may have a sigmoid gate of its own.
///
/// Exchanges: those of Router; the input, if some ranks lack it; then those of PlacedExperts.
class MixtureOfExperts final : public Block {
 public:
  MixtureOfExperts(const Weights& weights, const MoeConfig& config, const MoeNorms& norms = {});

  const Activations& apply(const Pass& pass, Activations& input) override;
  [[nodiscard]] const Matrix& first_matrix() const override {
    return joining_.ffn != nullptr ? joining_.ffn->first_matrix() : router_.matrix();
  }

 private:
  /// Without factors, the input itself.
  struct ScaledInput {
    const float* factors = nullptr;
    Rows scaled = {};

    [[nodiscard]] Rows rows_for(Rows input) const {
      return factors != nullptr ? scaled.first(input.count) : input;
    }
    Rows apply(const Pass& pass, Rows input, Range tokens) const;
  };

  void add_shared_expert(const Weights& weights, const MoeConfig& config);
  /// Afterwards the experts' input is in flight, or on every rank with experts.
  Choices route(const Pass& pass, Activations& input);

  MoeNorms norms_;
  Router router_;
  PlacedExperts experts_;
  Readers readers_;  ///< Of the input.
  ScaledInput for_router_;
  ScaledInput for_shared_;
  ScaledInput for_routed_;

  std::optional<GatedFfn> shared_;
  SharedExpert joining_;  ///< Empty if the shared expert runs by itself.
  std::span<const float> shared_gate_;
  Activations gates_;
};

}  // namespace numoe::engine
