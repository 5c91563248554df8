#pragma once

#include "engine/cache/kv_cache.h"
#include "engine/load/weights.h"
#include "engine/pass.h"

namespace numoe::engine {

/// softmax(scale · q · Kᵀ) · V over the cache, for this rank's query heads, one block of positions at a time.
///
/// Block b belongs to lane b mod kLanes. A lane merges its blocks in order, and the lanes then merge in
/// order. One thread may take all lanes of a query, or each lane may go to another thread: the sums are the
/// same.
class CausalSoftmax {
 public:
  static constexpr size_t kLanes = 16;

  /// `group` query heads read each KV head.
  CausalSoftmax(const Weights& weights, Range heads, size_t group, size_t head_size, float scale);

  void apply(const Pass& pass, const KvCache& cache, Rows queries, Rows out);

 private:
  /// Queries that read the same cached blocks: some tokens of one sequence, with some heads of one group.
  /// They are numbered token by token.
  struct Tile {
    Range tokens;
    Range heads;

    [[nodiscard]] size_t queries() const { return tokens.size() * heads.size(); }
  };

  /// For each query of a tile, attention over some positions, not yet divided by its sum.
  struct Partials {
    kernels::SoftmaxPart* parts;
    float* values;
  };

  struct Job {
    const Pass& pass;
    const KvCache& cache;
    Rows queries;
    Rows out;
  };

  std::span<const Tile> cut_into_tiles(const Batch& batch);
  void attend_by_tile(const Job& job, std::span<const Tile> tiles) const;
  void attend_by_lane(const Job& job, std::span<const Tile> tiles) const;
  void attend_lane(const Job& job, const Tile& tile, size_t lane, Partials result, size_t thread) const;
  void attend_block(const Job& job, const Tile& tile, size_t block, Partials result, size_t thread) const;
  void merge(const Job& job, const Tile& tile, Partials into, Partials from) const;
  void finish(const Job& job, const Tile& tile, Partials total) const;
  [[nodiscard]] Partials partials(size_t index) const;

  Range heads_;
  size_t group_;
  size_t head_size_;
  float scale_;
  size_t threads_;
  std::span<Tile> tiles_;
  std::span<float> scores_;
  std::span<kernels::SoftmaxPart> parts_;
  std::span<float> values_;
};

}  // namespace numoe::engine
