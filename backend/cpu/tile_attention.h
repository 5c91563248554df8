#pragma once

#include "backend/operations.h"
#include "kernels/softmax_merge.h"

namespace numoe::backend {

inline constexpr size_t kLanes = kernels::kAttentionLanes;
/// A stored partial is its SoftmaxPart, then its values.
inline constexpr size_t kPartFloats = sizeof(kernels::SoftmaxPart) / sizeof(float);

/// Queries that read the same cached rows: some tokens of one sequence, with some heads of one group. They
/// are numbered token by token.
struct Tile {
  Range tokens;
  Range heads;

  [[nodiscard]] size_t queries() const { return tokens.size() * heads.size(); }
  [[nodiscard]] size_t token_of(size_t query) const { return tokens.begin + query / heads.size(); }
  [[nodiscard]] size_t head_of(size_t query) const { return heads.begin + query % heads.size(); }
};

/// One query's attention over some positions, not yet divided by its sum.
struct Partial {
  kernels::SoftmaxPart& part;
  std::span<float> values;

  void clear() const { part = {0, 0}; }
  void merge(const kernels::KernelSet& kernels, const Partial& added) const;
  /// Divides by the sum, which takes in the head's sink, and writes the result to the attention's output.
  void finish(const Attention& attention, size_t token, size_t head) const;
};

/// One thread's flash attention for a tile, a block of positions at a time.
class TileAttention {
 public:
  /// A partial for each query of a tile.
  struct Partials {
    kernels::SoftmaxPart* parts;
    float* values;
    size_t value_size;

    Partial operator[](size_t query) const {
      return {parts[query], {values + query * value_size, value_size}};
    }
  };

  /// The floats of scratch that a thread needs. It starts with the scores of a block and the queries.
  static size_t scratch_size(size_t value_size);

  /// Puts a tile's queries into the scratch, in the form that the kernels of the `keys` read.
  static std::span<const kernels::PreparedQuery> prepare(const kernels::KernelSet& kernels,
                                                         const CacheView& keys, Rows queries,
                                                         const Tile& tile, float* scratch);

  TileAttention(const Attention& attention, const Batch& batch, const kernels::KernelSet& kernels,
                const Tile& tile, float* scratch);

  // Results last until the next call.
  Partials attend_lane(size_t lane);
  Partials attend_all();

 private:
  enum Buffer : size_t { kOfLane, kOfTile, kBufferCount };

  /// The cached rows of a block's entries, up to the last that the tile sees.
  struct BlockRows {
    size_t block = SIZE_MAX;
    size_t count = 0;
    std::array<const std::byte*, kernels::kBlockPositions> rows;

    [[nodiscard]] std::span<const std::byte* const> all() const { return {rows.data(), count}; }
  };

  void turn_to(const KeySource& source);
  [[nodiscard]] size_t first_block_of(size_t lane) const;
  [[nodiscard]] size_t block_after(size_t block) const;
  void find_rows(const CacheView& cache, size_t block, BlockRows& found) const;
  /// Returns whether the lane has any block.
  bool attend_lane(size_t lane, Partials result);
  void add_block(size_t block, Partials result);
  void merge(Partials into, Partials added) const;
  [[nodiscard]] Partials buffer(Buffer which);

  const Attention& attention_;
  const kernels::KernelSet& kernels_;
  Tile tile_;
  std::span<const Batch::Token> tokens_;
  const KeySource* source_ = nullptr;  ///< The one at hand, with its entries and blocks.
  Range entries_;
  Range blocks_;
  float* scratch_;
  std::span<const kernels::PreparedQuery> queries_;  ///< Empty until a block needs them.
  std::array<std::array<kernels::SoftmaxPart, kernels::kMostQueries>, kBufferCount> parts_;
  BlockRows keys_;
  BlockRows values_;
};

}  // namespace numoe::backend
