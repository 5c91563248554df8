#pragma once

#include <memory>

#include "engine/blocks/block.h"
#include "engine/blocks/causal_softmax.h"
#include "engine/blocks/rope.h"

namespace numoe::engine {

struct AttentionConfig {
  size_t width;
  size_t heads;
  size_t kv_heads;
  size_t head_size;
  float scale;
  float norm_epsilon;
  std::shared_ptr<Rope> rope;  ///< Null for none.

  static AttentionConfig read(const Keys& keys, const Weights& weights, kernels::RopePairing pairing);
};

/// Attention in which groups of query heads share a KV head. Biases and Q/K norms apply if the file has them.
///
/// Exchanges: the heads' results, then the output's rows; before both, K and V if ranks share a KV head.
class GroupedAttention final : public Block {
 public:
  GroupedAttention(const Weights& weights, const AttentionConfig& config);

  Rows apply(const Pass& pass, Rows input) override;

 private:
  void place_heads(const Pass& pass, size_t tokens) const;
  void normalize_and_turn(float* head, std::span<const float> norm, size_t token) const;

  AttentionConfig config_;
  HeadShares shares_;
  Range heads_;
  Range cached_heads_;
  Shares cached_columns_;
  Shares head_columns_;
  Shares all_heads_;
  Shares output_rows_;
  Shares whole_output_;
  Matrix query_;
  Matrix key_;
  Matrix value_;
  Matrix output_;
  std::span<const float> query_norm_;
  std::span<const float> key_norm_;
  KvCache cache_;
  CausalSoftmax softmax_;
  Rows queries_;
  Rows keys_;
  Rows values_;
  Rows attended_;
  Rows result_;
};

}  // namespace numoe::engine
