#pragma once

#include <optional>
#include <vector>

#include "engine/blocks/gated_ffn.h"
#include "engine/blocks/router.h"
#include "engine/compute/buckets.h"

namespace numoe::engine {

/// A mixture of gated experts, plus a shared expert if the file has one.
///
/// Each choice of an expert by a token is a *slot*. Slots are sorted by expert, so that an expert's weights
/// are read once for all its tokens. Exchanges, after the router's: the hidden values, then the output.
class RoutedExperts final : public Block {
 public:
  RoutedExperts(const Weights& weights, const RouterConfig& config);

  Rows apply(const Pass& pass, Rows input) override;

 private:
  using Choices = std::span<const Router::Choice>;

  void sort_into_slots(Choices choices);
  void compute_hidden(const Pass& pass, Rows input) const;
  void compute_outputs(const Pass& pass, size_t tokens) const;
  void add_up(const Pass& pass, Choices choices, Rows result, Range columns) const;

  size_t active_;
  bool whole_experts_;
  ExpertShares shares_;
  Range experts_;
  Range output_rows_;
  Shares whole_hidden_;
  Shares whole_output_;
  Shares all_slots_;
  Shares slots_by_rank_;
  Router router_;
  std::optional<GatedFfn> shared_;
  std::vector<Matrix> gates_;
  std::vector<Matrix> ups_;
  std::vector<Matrix> downs_;
  Buckets slots_;
  std::span<uint32_t> token_of_slot_;
  Rows hidden_;
  Rows outputs_;
  Rows result_;
};

}  // namespace numoe::engine
