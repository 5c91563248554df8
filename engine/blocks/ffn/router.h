#pragma once

#include "engine/blocks/block.h"
#include "engine/load/keys.h"

namespace numoe::engine {

using Score = backend::RoutingRule::Score;
using Choices = std::span<const backend::ExpertChoice>;

struct MoeConfig : backend::RoutingRule {
  size_t width;
  kernels::Glu glu = {};
  bool needs_shared_expert = false;
  std::string shared_suffix = "_shexp";  ///< Of the names of the shared expert's tensors.

  /// The sizes alone: a softmax whose chosen weights add up to 1.
  static MoeConfig read_softmax(const Keys& keys);
  /// For families whose files also say how experts are scored and weighted.
  static MoeConfig read(const Keys& keys, Score usual_score);
};

/// Chooses each token's experts. Every lead holds its whole matrix, which is small. So where the leads divide
/// the tokens, each routes its own. Otherwise those of a host divide the rows, and the scores never leave the
/// host.
///
/// Exchanges: the choices or the scores, respectively. Workers that are no leads always get the choices.
class Router {
 public:
  Router(const Weights& weights, const MoeConfig& config);

  /// This rank's rows of it, in a small step.
  [[nodiscard]] const Matrix& matrix() const { return own_rows_; }

  /// Runs a job of products. The scores land in the host's memory.
  [[nodiscard]] Rows score(const Pass& pass, Rows input);
  /// Makes `active` choices for each of the lead's tokens, the best first, and posts them.
  void choose(const Pass& pass, Rows scores);
  /// Gives every rank with experts the choices of all tokens.
  [[nodiscard]] Choices collect(const Pass& pass) const;

 private:
  /// The leads of one host.
  struct Scorers {
    Shares rows;
    Shares all_rows;
  };

  backend::RoutingRule rule_;
  size_t layer_;
  Matrix whole_;
  Matrix own_rows_;
  std::vector<Scorers> hosts_;
  std::vector<comm::Transfer> transfers_;
  std::span<uint32_t> own_tokens_;
  Rows scores_;
  std::span<backend::ExpertChoice> choices_;
  Activations choices_table_;
};

}  // namespace numoe::engine
