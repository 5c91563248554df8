#pragma once

#include <vector>

#include "engine/blocks/block.h"

namespace numoe::engine {

/// A small matrix that every lead holds whole. So where the leads divide the tokens, each multiplies its own.
/// Otherwise those of a host divide the rows, and the result never leaves the host.
class ReplicatedMatrix {
 public:
  /// It has the first `rows` of the source, times the `factor`.
  ReplicatedMatrix(const Weights& weights, const MatrixSource& source, size_t rows, float factor = 1);

  /// This rank's, in a small step.
  [[nodiscard]] const Matrix& own_rows() const { return own_rows_; }

  /// Collective. Runs a job of products. If the step `is_divided`, `out` has a row for each of the lead's own
  /// tokens, and the `picks`, if any, say where those are in the input.
  void multiply(const Pass& pass, bool is_divided, Rows input, Rows out, const uint32_t* picks = nullptr);

 private:
  /// The leads of one host.
  struct Sharers {
    Shares rows;
    Shares all_rows;
  };

  Matrix whole_;
  Matrix own_rows_;
  std::vector<Sharers> hosts_;
  std::vector<comm::Transfer> transfers_;
};

}  // namespace numoe::engine
