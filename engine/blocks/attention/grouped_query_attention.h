#pragma once

#include <memory>

#include "engine/blocks/attention/indexer.h"

namespace numoe::engine {

struct AttentionConfig {
  size_t width;
  size_t heads;
  size_t kv_heads;
  size_t head_size;
  float scale;
  float norm_epsilon;
  std::shared_ptr<Rope> rope = nullptr;  ///< Null in a layer without RoPE.
  size_t window = SIZE_MAX;              ///< A query sees this many positions, its own included.
  bool is_gated = false;  ///< Each head's query rows are followed by those of a sigmoid gate on its result.
  bool normalizes_values = false;
  bool may_lack_values = false;        ///< With no value matrix, the key matrix serves for both.
  bool normalizes_over_heads = false;  ///< The norms of Q and K each take all heads at once.
  std::optional<IndexerConfig> indexer = {};

  /// The sizes alone. Keys for sliding layers end in a `suffix`.
  static AttentionConfig read_sizes(const Keys& keys, const std::string& suffix = "");
  static AttentionConfig read(const Keys& keys, const Weights& weights, const RopeForm& form);
};

/// Grouped-query attention (GQA): groups of query heads share a KV head. It covers multi-head attention and
/// sliding windows. Biases, sinks and Q/K norms apply if the file has them.
///
/// Exchanges: the input, if the leads divide the tokens; K and V if ranks share a KV head, with what a norm
/// over all heads needs; then those of Indexer, FlashAttention and HeadOutput.
class GroupedQueryAttention final : public Block {
 public:
  GroupedQueryAttention(const Weights& weights, const AttentionConfig& config);

  const Activations& apply(const Pass& pass, Activations& input) override;
  [[nodiscard]] const Matrix& first_matrix() const override { return query_; }

  // For SharedKvAttention.
  [[nodiscard]] const AttentionConfig& config() const { return config_; }
  [[nodiscard]] const HeadShares& shares() const { return shares_; }
  [[nodiscard]] const Cache& key_cache() const { return key_cache_; }
  [[nodiscard]] const Cache& value_cache() const { return value_cache_; }

 private:
  void load_projections(const Weights& weights);
  void exchange_projections(const Pass& pass, size_t tokens);
  void rotate_and_cache(const Pass& pass, size_t tokens) const;

  AttentionConfig config_;
  HeadShares shares_;
  Range heads_;
  Range cached_heads_;
  Shares cached_columns_;
  Matrix query_;
  Matrix gate_;  ///< Has no rows if there is none.
  Matrix key_;
  Matrix value_;  ///< Likewise.
  bool keys_are_values_ = false;
  Norm query_norm_;
  Norm key_norm_;
  const Cache& key_cache_;
  const Cache& value_cache_;
  FlashAttention attention_;
  HeadOutput output_;
  Rows queries_;
  Rows gates_;
  Rows keys_;
  Rows values_;
  // Only for norms over all heads.
  Rows mean_squares_;
  Shares all_heads_;
  Shares all_key_columns_;
  Projections projections_;
  std::optional<Indexer> indexer_;
  Readers readers_;  ///< Of the input.
};

}  // namespace numoe::engine
