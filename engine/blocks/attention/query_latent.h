#pragma once

#include "engine/blocks/gathered_product.h"

namespace numoe::engine {

/// The first half of low-rank queries: norm(attn_q_a · x).
///
/// In a small step it joins the exchange of the attention's other projections. In a large one each lead gets
/// and normalises only its own tokens, which can then travel rounded.
class QueryLatent {
 public:
  QueryLatent(const Weights& weights, size_t width, size_t rank, float norm_epsilon);

  [[nodiscard]] const Matrix& matrix() const { return down_.matrix(); }

  /// Adds its product to the next job, and returns what the exchange after that must move.
  comm::Transfer begin(const Pass& pass, Rows input);
  /// Collective. The result is the input of the next job, or of any later one if the `readers` take f32.
  Rows finish(const Pass& pass, const Readers& readers);

 private:
  GatheredProduct down_;
  Norm norm_;
  // The same rows, before and after the norm.
  Activations by_column_;
  Activations by_token_;
};

}  // namespace numoe::engine
