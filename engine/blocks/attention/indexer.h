#pragma once

#include "engine/blocks/attention/compressor.h"
#include "engine/blocks/attention/flash_attention.h"

namespace numoe::engine {

struct IndexerConfig {
  size_t heads;
  size_t top_k;  ///< Of its keys.
  CompressorConfig keys;
  std::string queries = "indexer.attn_q_b";
  bool weighs_heads = true;
  std::shared_ptr<Rope> rope = nullptr;  ///< Of the queries.

  /// With a key for each position. Its RoPE, if any, is at the start of a head.
  static IndexerConfig read(const Keys& keys, const std::shared_ptr<Rope>& rope);
  /// Gives it a key for each group of positions instead. The file's top-k counts positions.
  void pool_keys(const Keys& file_keys, const std::string& ratio_key);

  /// What the indexer that ran last chose, as positions. All indexers of a model write to one buffer.
  [[nodiscard]] backend::Visibility visibility(const Weights& weights) const;
};

/// The lightning indexer of sparse attention (DSA). Chooses the `top_k` keys whose positions a token attends
/// to: those with the largest Σ over heads of weight · max(0, query · key). Every lead caches all keys, but
/// scores only a share of them.
///
/// Exchanges, only for tokens that have to choose: the queries; then the scores, for a few tokens at a time.
class Indexer {
 public:
  /// It joins the attention's `projections`. So do its queries, unless they come from a latent of
  /// `query_rank`.
  Indexer(const Weights& weights, const IndexerConfig& config, size_t width, size_t query_rank,
          Projections& projections);

  /// Collective. Requires the projections' results.
  void choose(const Pass& pass, Rows query_latent = {});

 private:
  void choose_for(const Pass& pass, const Batch::Run& run, Range positions);

  IndexerConfig config_;
  Range leads_;
  Compressor keys_;
  GatheredProduct query_;
  Norm query_norm_;
  std::optional<GatheredProduct> head_weights_;
  std::span<uint32_t> chosen_;
  std::span<float> scores_;
  Shares scored_keys_;
  Shares all_keys_;
};

}  // namespace numoe::engine
