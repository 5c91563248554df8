#pragma once

#include <vector>

#include "engine/blocks/ffn/router.h"
#include "engine/compute/buckets.h"

namespace numoe::engine {

/// down · (activation(gate · x) ⊙ (up · x)).
struct Expert {
  Matrix gate;
  Matrix up;
  Matrix down;
};

inline size_t expert_width(const Weights& weights) { return weights.shape("ffn_down_exps").depth(); }

/// This rank's rows of its experts.
std::vector<Expert> load_experts(const Weights& weights, const RouterConfig& config,
                                 const ExpertShares& shares);

/// Each choice of an expert by a token is a *slot*. Slots are sorted by expert, so that an expert's weights
/// are read once for all its tokens. Those of experts that are set *aside* follow all others.
class ExpertSlots {
 public:
  ExpertSlots(const Weights& weights, const RouterConfig& config);

  /// `aside` has a flag for each expert, or none.
  void sort(Router::Choices choices, std::span<const uint8_t> aside = {});

  [[nodiscard]] size_t of_choice(size_t choice) const { return buckets_.slot_of(choice); }
  [[nodiscard]] Range of_experts(Range experts) const { return buckets_.slots_of_keys(experts); }
  [[nodiscard]] Range of_expert(size_t expert) const { return buckets_.slots_of_key(expert); }
  [[nodiscard]] Range of_expert_aside(size_t expert) const {
    return buckets_.slots_of_key(experts_ + expert);
  }
  /// How many are not aside.
  [[nodiscard]] size_t count() const { return of_experts({0, experts_}).end; }
  [[nodiscard]] const uint32_t* tokens(Range slots) const { return token_of_slot_.data() + slots.begin; }

 private:
  size_t experts_;
  size_t active_;
  Buckets buckets_;
  std::span<uint32_t> token_of_slot_;
};

/// The activations of experts: a row for each slot.
struct ExpertRows {
  ExpertRows(const Weights& weights, const RouterConfig& config, kernels::Activation kind);

  [[nodiscard]] Product hidden_product(const Expert& expert, Rows input, const ExpertSlots& all,
                                       Range slots) const {
    return {&expert.gate, input, hidden.slice(slots), &expert.up, activation, all.tokens(slots)};
  }
  [[nodiscard]] Product output_product(const Expert& expert, Range slots) const {
    return {&expert.down, hidden.slice(slots), outputs.slice(slots)};
  }

  kernels::Activation activation;
  Rows hidden;
  Rows outputs;
};

}  // namespace numoe::engine
