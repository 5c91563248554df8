#pragma once

#include "engine/compute/buckets.h"
#include "engine/load/weights.h"
#include "engine/pass.h"

namespace numoe::engine {

/// logits = cap · tanh(scale · product / cap).
struct LogitShaping {
  float scale = 1;
  float cap = 0;  ///< 0 for none.
};

/// The two ends of a model: the token embedding and the output matrix. Both are sliced by token over all
/// ranks, and a model that ties them stores the matrix once. A GPU takes the output matrix, and writes the
/// logits to the host.
class Vocabulary {
 public:
  Vocabulary(const Weights& weights, size_t width, LogitShaping shaping);

  [[nodiscard]] size_t size() const { return logits_.width; }

  /// Writes each token's embedding, times `scale`, to `out` on the leads.
  void embed(const Pass& pass, float scale, Rows out);

  /// The input is whole on the leads, and the logits on the coordinator.
  [[nodiscard]] Rows logits(const Pass& pass, Rows input) const;

 private:
  void shape(const Pass& pass, Rows logits) const;

  LogitShaping shaping_;
  Shares token_rows_;
  Shares output_rows_;
  Shares all_looked_up_;
  Shares looked_up_by_rank_;
  Shares input_has_;
  Shares input_needs_;
  Shares all_logits_;
  Matrix embedding_;
  Matrix output_;
  Buckets by_owner_;
  Rows looked_up_;
  Rows logits_;
};

}  // namespace numoe::engine
