#pragma once

#include <optional>

#include "engine/blocks/ffn/borrowed_experts.h"

namespace numoe::engine {

/// A layer's routed experts, whether they are on its device, or *elsewhere*: on the host, or on another card.
///
/// Exchanges: the input, if they are on the host alone; then those of RoutedExperts or BorrowedExperts.
class PlacedExperts {
 public:
  PlacedExperts(const Weights& weights, const MoeConfig& config);

  [[nodiscard]] bool are_elsewhere() const { return host_input_.has_value(); }
  [[nodiscard]] std::array<const kernels::WeightFormat*, 2> input_formats() const {
    return experts_.input_formats();
  }

  // If they are elsewhere, their input goes to the host in two steps. The caller waits for the device
  // between.
  void copy_input(const Pass& pass, Rows input);
  void post_input(const Pass& pass) const;

  /// Whether the host must know a step's choices. If not, the layer's device goes on by itself.
  [[nodiscard]] bool await_choices(size_t tokens) const {
    return is_on_host_ || are_elsewhere() || tokens > backend::Accelerator::kMostUnsortedTokens;
  }
  /// Waits for them if so, before the router posts them. What `meanwhile` asks keeps the device busy.
  void take_choices(const Pass& pass, std::span<backend::ExpertChoice> choices,
                    FunctionRef<void()> meanwhile);

  /// As RoutedExperts::apply, with the input on the layer's device.
  const Activations& apply(const Pass& pass, Choices choices, Rows input, const SharedExpert& shared);

 private:
  /// Cards reach each other through the host's memory.
  struct OtherCard {
    Plan plan;
    Rows input;
    Activations host_result;
  };

  const Activations& apply_on(OtherCard& card, const Pass& layer_pass, Choices choices);

  RoutedExperts experts_;
  bool is_on_host_;  ///< The layer.
  size_t active_;
  std::optional<Activations> host_input_;
  std::optional<BorrowedExperts> borrowed_;
  std::optional<OtherCard> other_card_;
};

}  // namespace numoe::engine
