#pragma once

#include "engine/blocks/gathered_product.h"

namespace numoe::engine {

/// The end of every kind of attention: the heads' results, side by side, times the output matrix.
///
/// Exchanges: the heads' results, then the output's rows.
class HeadOutput {
 public:
  /// `head_columns` are the results that each rank computes.
  HeadOutput(const Weights& weights, const std::string& name, Shares head_columns, size_t width)
      : head_columns_(std::move(head_columns)),
        all_heads_(weights.plan().whole_on_leads(head_columns_.back().end)),
        heads_(weights.workspace().rows("attention.heads", head_columns_.back().end)),
        output_(weights, name, heads_.width, width) {}

  /// Where a rank puts its heads' results.
  [[nodiscard]] Rows heads(size_t tokens) const { return heads_.first(tokens); }

  [[nodiscard]] Rows apply(const Pass& pass, size_t tokens) const {
    pass.exchange({heads(tokens).by_columns(head_columns_, all_heads_)});
    return output_.apply(pass, heads(tokens));
  }

 private:
  Shares head_columns_;
  Shares all_heads_;
  Rows heads_;
  GatheredProduct output_;
};

}  // namespace numoe::engine
