#pragma once

#include <vector>

#include "engine/blocks/buckets.h"
#include "engine/blocks/ffn/gated_ffn.h"
#include "engine/blocks/ffn/router.h"

namespace numoe::engine {

using backend::Expert;

/// All experts, without their weights; see Weights::outlines.
std::vector<Expert> outline_experts(const Weights& weights, const MoeConfig& config);

/// The activations of experts on one device. Each choice of an expert by a token is a *place*, and has a row.
struct ExpertRows {
  ExpertRows(const Weights& weights, const MoeConfig& config);

  Rows hidden;
  Rows outputs;
  Rows sum;  ///< A row for each token.
};

/// An FFN for every token, which joins the routed experts' jobs and exchanges.
struct SharedExpert {
  GatedFfn* ffn = nullptr;
  Rows input = {};
  bool has_begun = false;        ///< Its hidden values are computed already.
  bool is_summed = false;        ///< Else its result travels apart.
  const float* gates = nullptr;  ///< Its weight in each token's sum. Null for all ones.
};

/// A layer's routed experts: gives each token the weighted sum of those chosen for it.
///
/// Exchanges: the hidden values, rounded; then the output.
class RoutedExperts {
 public:
  RoutedExperts(const Weights& weights, const MoeConfig& config);

  /// Requires that every rank with experts has the choices, and the input once its next job begins. The
  /// result is as a Block's.
  const Activations& apply(const Pass& layer_pass, Choices choices, Rows input, const SharedExpert& shared);
  /// The same on a card, with the choices in its memory. Requires at most Accelerator::kMostUnsortedTokens.
  const Activations& apply_unsorted(Choices choices, Rows input);
  [[nodiscard]] std::array<const kernels::WeightFormat*, 2> input_formats() const { return input_formats_; }

  // The stages of `apply`, for BorrowedExperts, which take some *aside* to their own device. A choice of one
  // of those has the number of all experts added.

  /// Sorts the places by expert, so that an expert's weights are read once for all its tokens. Those
  /// that are aside come last.
  void sort(Choices choices);
  /// Of the experts that are not aside, with no sum. The leads get all their outputs.
  void apply_unsummed(const Pass& layer_pass, Rows input);
  [[nodiscard]] Range places_aside(size_t expert) const {
    return places_.places_of_key(config_.experts + expert);
  }
  [[nodiscard]] Product hidden_product(const Expert& expert, Rows input, const ExpertRows& rows,
                                       Range places) const {
    return {&expert.gate, input,       rows.hidden.slice(places),
            &expert.up,   config_.glu, token_of_place_.data() + places.begin};
  }
  /// Sums some columns of some tokens into `rows`, which also has the outputs of the places aside.
  void add_up(backend::Backend& backend, Choices choices, const SharedExpert& shared, const ExpertRows& rows,
              Range tokens, Range columns) const;

  [[nodiscard]] const ExpertShares& shares() const { return shares_; }
  [[nodiscard]] std::span<const Expert> own_experts() const { return experts_; }

 private:
  [[nodiscard]] size_t own_place_count() const { return places_.places_of_keys({0, config_.experts}).end; }
  void compute_outputs(const Pass& pass, Rows input, const SharedExpert& shared);
  [[nodiscard]] comm::Transfer outputs_transfer();

  MoeConfig config_;
  Plan plan_;
  ExpertShares shares_;
  Shares whole_output_;
  Shares all_places_;
  Shares places_by_rank_;
  std::vector<Expert> experts_;
  // Only on a card's own rank.
  backend::Accelerator* device_ = nullptr;
  std::span<const Expert> device_table_;
  std::array<const kernels::WeightFormat*, 2> input_formats_;
  ExpertRows rows_;
  // The same rows. Neither travels if ranks own whole experts.
  Activations hidden_{rows_.hidden};
  Activations sum_{rows_.sum};
  Buckets places_;
  std::span<uint32_t> token_of_place_;
  std::span<backend::WeightedSum::Term> terms_;
};

}  // namespace numoe::engine
