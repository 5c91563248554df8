#pragma once

#include "engine/blocks/block.h"
#include "engine/blocks/buckets.h"

namespace numoe::engine {

/// A row for each token of the vocabulary, sliced by token over all ranks.
class Embedding {
 public:
  Embedding(const Weights& weights, const MatrixSource& source, float scale, size_t rows_per_token = 1);

  [[nodiscard]] const Matrix& matrix() const { return matrix_; }

  /// Writes the row of each token of the batch, scaled, to `out` on the leads.
  void look_up(const Pass& pass, Rows out);
  /// The same for any rows, which all ranks must know.
  void look_up(const Pass& pass, std::span<const uint32_t> ids, Rows out);

 private:
  float scale_;
  Shares token_rows_;
  Shares all_looked_up_;
  Shares looked_up_by_rank_;
  Matrix matrix_;
  Buckets by_owner_;
  Rows looked_up_;
  std::span<uint32_t> token_ids_;
};

/// logits = cap · tanh(scale · product / cap).
struct LogitShaping {
  float scale = 1;
  float cap = 0;  ///< 0 for none.
};

/// The output matrix (lm_head), sliced by token over the workers. Its logits are in the host's memory.
class OutputHead {
 public:
  /// `loaded` is the same tensor on the host, for a model that ties it to its embedding.
  OutputHead(const Weights& weights, const MatrixSource& source, LogitShaping shaping,
             const Matrix* loaded = nullptr);

  [[nodiscard]] size_t size() const { return logits_.width; }

  /// The input is whole on the leads, and the logits on the coordinator.
  [[nodiscard]] Rows logits(const Pass& pass, Rows input) const;

 private:
  LogitShaping shaping_;
  Shares rows_;
  Shares input_has_;
  Shares input_needs_;
  Shares all_logits_;
  Matrix matrix_;
  Rows logits_;
};

}  // namespace numoe::engine
