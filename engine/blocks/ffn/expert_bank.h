#pragma once

#include <vector>

#include "engine/blocks/ffn/expert.h"
#include "engine/blocks/ffn/gated_ffn.h"

namespace numoe::engine {

/// A layer's routed experts: gives each token the weighted sum of those chosen for it.
///
/// Exchanges: the hidden values, then the output.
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

  /// Goes before routing. A router has too few rows for all threads, so the companion's first product joins
  /// its job if every rank has the input by then.
  void start(const Pass& pass, const Companion& companion) const {
    if (companion_starts_early_) pass.add(companion.ffn->hidden_product(companion.input));
  }
  /// Every rank has the choices and the inputs. The result is whole on the leads.
  Rows apply(const Pass& pass, Router::Choices choices, Rows input, const Companion& companion);
  /// The same for slots that are not aside, with no sum: returns a row for each.
  Rows apply_unsummed(const Pass& pass, const ExpertSlots& slots, Rows input);

  [[nodiscard]] const ExpertShares& shares() const { return shares_; }
  [[nodiscard]] std::span<const Expert> own_experts() const { return experts_; }

 private:
  void compute_outputs(const Pass& pass, const ExpertSlots& slots, Rows input,
                       const Companion& companion) const;
  [[nodiscard]] comm::Transfer outputs_transfer(const ExpertSlots& slots);
  void add_up(const Pass& pass, Router::Choices choices, const Companion& companion, Rows result,
              Range columns) const;

  size_t active_;
  bool whole_experts_;
  bool companion_starts_early_;
  ExpertShares shares_;
  size_t first_expert_;
  Range output_rows_;
  Shares whole_hidden_;
  Shares whole_output_;
  Shares all_slots_;
  Shares slots_by_rank_;
  std::vector<Expert> experts_;
  ExpertSlots slots_;
  ExpertRows rows_;
  Rows result_;
};

}  // namespace numoe::engine
