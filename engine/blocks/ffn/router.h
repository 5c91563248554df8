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

  /// Runs a job of products. The scores land in the host's memory.
  [[nodiscard]] Rows score(const Pass& pass, Rows input);
  /// Makes `active` choices for each of the lead's tokens, the best first, and posts them.
  void choose(const Pass& pass, Rows scores);
  /// Gives every rank with experts the choices of all tokens.
  [[nodiscard]] Choices collect(const Pass& pass) const;

 private:
  backend::RoutingRule rule_;
  size_t layer_;
  ReplicatedMatrix matrix_;
  std::span<uint32_t> own_tokens_;
  Rows scores_;
  std::span<backend::ExpertChoice> choices_;
  Activations choices_table_;
};

}  // namespace numoe::engine
