#pragma once

#include <memory>
#include <optional>

#include "engine/blocks/attention/flash_attention.h"
#include "engine/blocks/attention/indexer.h"
#include "engine/blocks/attention/query_latent.h"

namespace numoe::engine {

struct LatentConfig {
  size_t width;
  size_t heads;
  size_t query_rank;  ///< 0 if queries come straight from the input.
  size_t latent_size;
  size_t plain_size;  ///< Of a head's query and key, before the part that RoPE rotates.
  size_t rotary_size;
  size_t value_size;
  float scale;
  float norm_epsilon;
  std::shared_ptr<Rope> rope = nullptr;  ///< Null if the rotary part stays as it is.
  bool is_gated = false;                 ///< The heads' results are multiplied by σ(attn_gate · x).
  std::optional<IndexerConfig> indexer = {};
  bool reuses_choice = false;  ///< The layer has no indexer of its own, and sees what the last one chose.

  static LatentConfig read_without_rope(const Keys& keys);
  static LatentConfig read(const Keys& keys, const Weights& weights, float usual_beta_fast = 32);

  [[nodiscard]] size_t query_size() const { return plain_size + rotary_size; }
  [[nodiscard]] size_t cached_size() const { return latent_size + rotary_size; }
};

/// Multi-head latent attention (MLA). Only a latent and a rotary key are cached, one for all heads, and they
/// are never expanded: each head's key matrix is *absorbed* into its query, and its value matrix applies
/// after the softmax.
///
/// Exchanges: the input, if the leads divide the tokens; the latents; then those of QueryLatent, Indexer,
/// FlashAttention and HeadOutput.
class LatentAttention final : public Block {
 public:
  LatentAttention(const Weights& weights, const LatentConfig& config);

  const Activations& apply(const Pass& pass, Activations& input) override;
  [[nodiscard]] const Matrix& first_matrix() const override { return latent_.matrix(); }

 private:
  void load_head_matrices(const Weights& weights);
  void project_down(const Pass& pass, Rows input);
  void absorb_queries(const Pass& pass, size_t tokens) const;
  void expand_values(const Pass& pass, size_t tokens);

  LatentConfig config_;
  HeadShares shares_;
  Range heads_;
  std::optional<QueryLatent> query_latent_;
  Matrix query_;
  GatheredProduct latent_;
  Norm latent_norm_;
  std::vector<Matrix> absorbers_;
  std::vector<Matrix> expanders_;
  const Cache& cache_;
  std::optional<Indexer> indexer_;
  Matrix gate_;  ///< Has no rows if there is none.
  Projections projections_;
  FlashAttention attention_;
  HeadOutput output_;
  Rows queries_;
  Rows absorbed_;
  Rows attended_;
  Rows gates_;
  Readers readers_;         ///< Of the input.
  Readers latent_readers_;  ///< Of the queries' latent.
};

}  // namespace numoe::engine
