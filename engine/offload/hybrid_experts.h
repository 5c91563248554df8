#pragma once

#include <optional>

#include "engine/offload/expert_stream.h"

namespace numoe::engine {

/// RoutedExperts for a layer on the GPU, which computes the scores and the shared expert. The routed experts
/// are either *resident* there, or with the ranks, from which a large step streams some of them.
///
/// Exchanges, unless they are resident: those of Router, ExpertStream and ExpertBank.
class HybridExperts final : public Block {
 public:
  HybridExperts(const Weights& weights, const RouterConfig& config);

  Rows apply(const Pass& pass, Rows input) override;

 private:
  // Each returns the weighted sum of the routed experts, where the GPU can read it.
  Rows apply_resident(const Pass& pass, Router::Choices choices, Rows input);
  Rows apply_with_ranks(const Pass& pass, Router::Choices choices, Rows input);

  void compute_on_gpu(const Pass& pass, Rows input, std::span<const NumberedExpert> experts) const;
  /// `from_cpus` are the outputs of the slots that are not aside.
  [[nodiscard]] Rows add_up(gpu::Device& device, Router::Choices choices, Rows from_cpus) const;

  size_t active_;
  Router router_;
  std::optional<GatedFfn> shared_;
  ExpertSlots slots_;  ///< Those of experts on the GPU are aside.
  Rows host_input_;
  Rows host_scores_;
  std::span<gpu::WeightedSum::Term> terms_;
  std::vector<NumberedExpert> resident_;
  std::vector<uint8_t> all_aside_;
  std::optional<ExpertBank> bank_;
  std::optional<ExpertStream> stream_;
  std::optional<ExpertRows> gpu_rows_;
  Rows gpu_sum_;
};

}  // namespace numoe::engine
