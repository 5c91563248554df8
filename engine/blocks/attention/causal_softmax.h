#pragma once

#include "engine/blocks/attention/tile_attention.h"

namespace numoe::engine {

/// softmax(scale · q · Kᵀ) · V over the cache, shared out among threads and ranks.
///
/// With many tokens, a thread takes a tile of this rank's heads through all lanes. With few, it takes one
/// lane. And if ranks then hold the same long cache, each reads only some lanes, for all heads. That costs
/// two exchanges: the queries, and each lane's partials.
class CausalSoftmax {
 public:
  CausalSoftmax(const Weights& weights, const HeadShares& shares, const SoftmaxConfig& config);

  /// Collective. `queries` and `out` have room for all heads, of which a rank gives and gets its own.
  void apply(const Pass& pass, Rows queries, Rows out) const;

 private:
  struct Job {
    const Pass& pass;
    Rows queries;
    Rows out;
  };

  [[nodiscard]] bool ranks_should_divide(const Batch& batch) const;
  [[nodiscard]] size_t lanes_in_use(const Batch& batch) const;
  [[nodiscard]] std::span<const Tile> cut_into_tiles(const Batch& batch, Range heads,
                                                     size_t tasks_per_tile) const;
  [[nodiscard]] Work work_of(const Batch& batch, const Tile& tile) const;
  void attend_by_tile(const Job& job) const;
  void attend_by_lane(const Job& job, Range heads, bool among_ranks) const;
  void gather_lanes(const Job& job) const;
  void merge_lanes(const Job& job) const;
  [[nodiscard]] TileAttention start(const Job& job, const Tile& tile, size_t thread) const;
  [[nodiscard]] Partial of_lane(size_t token, size_t lane, size_t head) const;

  SoftmaxConfig config_;
  size_t rank_;
  size_t threads_;
  Shares heads_;
  Shares query_columns_;
  Shares group_columns_;  ///< Of the queries of all heads that read what a rank has cached.
  std::vector<Shares>
      heads_by_lane_;  ///< Those that a rank computes if ranks divide. Empty if they never do.
  std::span<Tile> tiles_;
  std::span<float> scratch_;
  Rows lanes_;  ///< A row for each token and lane, with a partial for each head.
};

}  // namespace numoe::engine
