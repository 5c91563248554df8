#pragma once

#include "engine/blocks/replicated_matrix.h"
#include "engine/load/keys.h"

namespace numoe::engine {

using Score = backend::RoutingRule::Score;
using Choices = std::span<const backend::ExpertChoice>;

struct MoeConfig : backend::RoutingRule {
  size_t width;
  kernels::Glu glu = {};
  std::optional<kernels::Glu> shared_glu = {};  ///< Of the shared expert, if it is another.
  bool routes_by_hash = false;
  bool needs_shared_expert = false;
  std::string shared_suffix = "_shexp";  ///< Of the names of the shared expert's tensors.

  /// The sizes alone: a softmax whose chosen weights add up to 1.
  static MoeConfig read_softmax(const Keys& keys);
  /// For families whose files also say how experts are scored and weighted.
  static MoeConfig read(const Keys& keys, Score usual_score);

  /// With the limits that a layer's keys give its SwiGLUs.
  [[nodiscard]] MoeConfig clamped(const Keys& layer_keys) const;
};

/// Chooses each token's experts. Where the leads divide the tokens, each routes its own.
///
/// Exchanges: then the choices, and otherwise the scores within each host. Workers that are no leads always
/// get the choices.
class Router {
 public:
  Router(const Weights& weights, const MoeConfig& config);

  /// This rank's rows of it, in a small step.
  [[nodiscard]] const Matrix& matrix() const { return matrix_.own_rows(); }

  /// Runs a job of products, and then makes `active` choices for each of the lead's tokens, the best first.
  /// If the host `awaits` them, they are in `choices` after the back end's next `wait`.
  void choose(const Pass& pass, Rows input, bool awaits);
  [[nodiscard]] std::span<backend::ExpertChoice> choices() const {
    return choices_.first(choices_table_.count() * rule_.active);
  }
  void post(const Pass& pass) const { pass.exchanges.post(choices_table_); }
  /// Gives every rank with experts the choices of all tokens. Unless they were awaited, they are in the
  /// memory of the layer's device.
  [[nodiscard]] Choices collect(const Pass& pass) const;

 private:
  [[nodiscard]] const uint32_t* look_up_experts(const Pass& pass, size_t tokens) const;

  backend::RoutingRule rule_;
  size_t layer_;
  ReplicatedMatrix matrix_;
  std::span<uint32_t> own_tokens_;
  Rows scores_;
  std::span<backend::ExpertChoice> choices_;
  Activations choices_table_;
  bool is_awaited_ = true;
  // Only for a layer on a card.
  std::span<backend::ExpertChoice> on_card_;
  std::span<backend::ExpertChoice> unawaited_;  ///< The host's copy, which lasts to the end of the step.
  // Only for hash routing.
  std::span<const uint32_t> experts_by_id_;
  std::span<uint32_t> fixed_;
};

}  // namespace numoe::engine
