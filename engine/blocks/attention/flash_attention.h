#pragma once

#include <string>
#include <vector>

#include "engine/blocks/gathered_product.h"
#include "engine/load/keys.h"

namespace numoe::engine {

/// Throws an Error about the key unless the kernels can attend to rows of this width.
void require_cacheable(const Keys& keys, const std::string& key, size_t width);

/// A transform of some of the heads that lie side by side in each row, in place.
inline backend::HeadTransform each_head(Rows rows, Range heads, size_t size, Norm norm, backend::Rotary rope,
                                        const backend::CacheView& cache = {}) {
  return {.in = rows.columns(heads.scaled(size)),
          .norm = norm,
          .rope = rope,
          .cache = cache,
          .size = size,
          .heads = heads.size()};
}

/// softmax(scale · q · Kᵀ) · V over the KV cache, for this rank's heads.
///
/// Ranks that hold the same long cache would each read all of it. So in a step with few tokens, each reads
/// only some lanes of it, for all heads, as in flash decoding. That costs two exchanges: the queries, and the
/// lanes' partial results.
class FlashAttention {
 public:
  FlashAttention(const Weights& weights, const HeadShares& shares, const backend::Attention& shape);

  /// Collective. `queries` and `out` have room for all heads, of which a rank gives and gets its own.
  void apply(const Pass& pass, Rows queries, Rows out) const;

 private:
  [[nodiscard]] bool ranks_should_divide(const Batch& batch) const;
  void attend_with_ranks(const Pass& pass, const backend::Attention& attention) const;

  backend::Attention shape_;
  Shares heads_;
  Shares group_heads_;  ///< All that read what a rank has cached.
  std::vector<Shares>
      heads_by_lane_;  ///< Those that a rank computes if ranks divide. Empty if they never do.
};

/// The end of every kind of attention: the heads' results, side by side, times the output matrix.
///
/// Exchanges: the heads' results, rounded; then the output's rows.
class HeadOutput {
 public:
  /// `head_columns` are the results that each rank computes. If that pattern `repeats` along a row, they
  /// travel as f32.
  HeadOutput(const Weights& weights, const std::string& name, const Shares& head_columns, size_t width,
             size_t repeats = 1);

  /// Where a rank puts its heads' results.
  [[nodiscard]] Rows heads(size_t tokens) { return heads_.resize(tokens); }

  const Activations& apply(const Pass& pass, size_t tokens);

 private:
  Matrix output_;
  Activations heads_;
  Activations result_;
  // Only for repeats.
  Shares own_columns_;
  Shares all_columns_;
  std::vector<comm::Transfer> transfers_;
};

}  // namespace numoe::engine
