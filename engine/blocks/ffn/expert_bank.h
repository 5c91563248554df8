#pragma once

#include <vector>

#include "engine/blocks/ffn/gated_ffn.h"
#include "engine/blocks/ffn/router.h"
#include "engine/compute/buckets.h"

namespace numoe::engine {

/// A layer's routed experts: gives each token the weighted sum of those chosen for it.
///
/// Each choice of an expert by a token is a *slot*. Slots are sorted by expert, so that an expert's weights
/// are read once for all its tokens. Exchanges: the hidden values, then the output.
class ExpertBank {
 public:
  /// An FFN for every token, which joins the experts' jobs and exchanges.
  struct Companion {
    const GatedFfn* ffn = nullptr;
    Rows input = {};
    /// With which each token's result joins the sum. With none, the result stays apart, whole on the leads.
    std::span<const float> weights = {};
  };

  ExpertBank(const Weights& weights, const RouterConfig& config, kernels::Activation activation);

  /// Every rank has the choices and the inputs. The result is whole on the leads.
  Rows apply(const Pass& pass, Router::Choices choices, Rows input, const Companion& companion);

 private:
  void sort_into_slots(Router::Choices choices);
  void compute_hidden(const Pass& pass, Rows input) const;
  void compute_outputs(const Pass& pass) const;
  void add_up(const Pass& pass, Router::Choices choices, const Companion& companion, Rows result,
              Range columns) const;

  size_t active_;
  kernels::Activation activation_;
  bool whole_experts_;
  ExpertShares shares_;
  Range experts_;
  Range output_rows_;
  Shares whole_hidden_;
  Shares whole_output_;
  Shares all_slots_;
  Shares slots_by_rank_;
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
