#pragma once

#include <optional>
#include <vector>

#include "engine/blocks/attention/indexer.h"
#include "engine/blocks/attention/query_latent.h"

namespace numoe::engine {

struct CompressedAttentionConfig {
  size_t width;
  size_t heads;
  size_t head_size;
  size_t query_rank;
  size_t window;
  size_t output_groups;
  size_t output_rank;  ///< Of each group.
  float norm_epsilon;
  // Both rotate the end of a head. The second turns the result back, since values are rotated like keys.
  std::shared_ptr<Rope> rope = nullptr;
  std::shared_ptr<Rope> reverse_rope = nullptr;
  std::optional<CompressorConfig> compressor = {};
  std::optional<IndexerConfig> indexer = {};  ///< It chooses among the compressor's rows.

  /// The sizes alone.
  static CompressedAttentionConfig read(const Keys& keys);
  /// The same with this RoPE.
  [[nodiscard]] CompressedAttentionConfig with_rope(const RopeConfig& config) const;
};

/// Attention over a compressed cache. One row is the key and the value of all heads. A query sees those of a
/// short window, and compressed ones for all positions. Groups of heads then each have a low-rank output
/// matrix.
///
/// Exchanges: the input, if the leads divide the tokens; the projections; those of QueryLatent, Indexer and
/// FlashAttention; the heads' results, if ranks share a group; then those of HeadOutput.
class CompressedAttention final : public Block {
 public:
  CompressedAttention(const Weights& weights, const CompressedAttentionConfig& config);

  const Activations& apply(const Pass& pass, Activations& input) override;
  [[nodiscard]] const Matrix& first_matrix() const override { return query_latent_.matrix(); }

 private:
  backend::Attention add_sources(const Weights& weights);
  void load_groups(const Weights& weights);
  void project_groups(const Pass& pass, Rows attended);

  CompressedAttentionConfig config_;
  HeadShares shares_;
  Range heads_;
  Projections projections_;
  QueryLatent query_latent_;
  Matrix query_;
  GatheredProduct row_;
  Norm row_norm_;
  const Cache& window_;
  std::optional<Compressor> compressor_;
  std::optional<Indexer> indexer_;
  FlashAttention attention_;
  Shares low_rank_rows_;
  std::vector<Matrix> groups_;  ///< This rank's rows of each, perhaps none.
  Shares head_columns_;
  Shares group_columns_;  ///< Those that a rank's rows read.
  HeadOutput output_;
  Rows queries_;
  Rows attended_;
  Readers readers_;  ///< Of the input.
  Readers latent_readers_;
};

}  // namespace numoe::engine
