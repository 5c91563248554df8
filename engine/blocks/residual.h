#pragma once

#include "engine/blocks/connection.h"

namespace numoe::engine {

/// The residual stream of a stage. Its leads keep it: in a small step each keeps all tokens, and in a large
/// one each reads and writes only its own.
class Residual {
 public:
  Residual(const Weights& placed, size_t width, size_t streams);

  /// The buffer that all stages on one device share.
  static Rows rows_of(const Weights& placed, size_t columns) {
    return placed.workspace().rows("residual", columns);
  }

  /// Begins a step. The caller fills the result on all leads.
  Rows reset(size_t tokens);
  [[nodiscard]] size_t tokens() const { return tokens_; }

  /// Collective. The input of a block.
  Activations& read(const Pass& pass, StreamReader& reader);
  /// Collective. Threads that wait prefetch for the `next` block, if any.
  void write(const Pass& pass, Connection& connection, const Activations& branch, const Block* next);
  /// Collective. Drops the tokens that get no logits.
  void keep_outputs(const Pass& pass);
  /// Collective. Makes it whole on all leads.
  Rows gather(const Pass& pass);
  /// Collective. The same, as the reader reads it.
  Rows read_whole(const Pass& pass, StreamReader& reader);

 private:
  /// Every lead gets the rows of the others. `row_of` says where the rows from a token's on begin.
  void share_rows(const Pass& pass, FunctionRef<size_t(size_t token)> row_of);

  Rows rows_;
  Activations normalized_;
  size_t tokens_ = 0;
  bool is_whole_ = true;
  Shares held_rows_;
  Shares all_rows_;
};

}  // namespace numoe::engine
