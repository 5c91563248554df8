#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "comm/group.h"
#include "engine/cache/cache.h"
#include "engine/protocol/control.pb.h"

namespace numoe::engine {

/// All that a model remembers of a sequence, or all but the first rows of the caches that keep every
/// position. For one extent, its bytes are the same for any ranks, placement and batching.
/// It does not name its model: whoever keeps one beyond a load must know which file and options it came from.
struct Snapshot {
  control::Extent extent;
  std::string layout;           ///< The shapes and types of the caches.
  std::vector<std::byte> rows;  ///< Cache by cache, then position by position, then head by head.
};

struct CacheTraits {
  bool needs_checkpoints = false;  ///< See Caches.
  size_t position_bytes = 0;       ///< The most that a snapshot takes for each position of the paged caches.
  std::string layout;
};

/// Moves a sequence's rows between the ranks' caches and a snapshot on the coordinator.
class Snapshots {
 public:
  Snapshots(const Caches& caches, PageTable& pages, comm::Group& group, Executor& threads)
      : caches_(caches), pages_(pages), group_(group), threads_(threads) {}

  /// Makes room for a snapshot. Throws an Error if the sequence has no position `first`.
  [[nodiscard]] Snapshot prepare(size_t sequence, size_t first) const;
  [[nodiscard]] Snapshot prepare_pages(size_t sequence, Range positions) const;
  [[nodiscard]] CacheTraits traits() const;
  /// Whether it has the rows that its extent and this model call for.
  [[nodiscard]] bool is_whole(const Snapshot& snapshot) const;
  /// Throws an Error unless the sequence can take the snapshot.
  void check(size_t sequence, const Snapshot& snapshot) const;

  // Both are collective, and only the coordinator has rows.
  void save(const control::Move& move, std::span<std::byte> rows) const;
  void restore(const control::Move& move, std::span<const std::byte> rows) const;

 private:
  enum class Direction { kIntoCache, kOutOfCache };

  /// Some rows of one cache, as a table of all its heads.
  struct Piece {
    const Cache& cache;
    Range indices;
    std::byte* table;

    [[nodiscard]] comm::Transfer transfer(const Shares& has, const Shares& needs) const;
  };

  void require_sequence(size_t sequence, size_t length) const;
  [[nodiscard]] Snapshot make_room(size_t first, size_t length, size_t settled, bool only_pages) const;
  [[nodiscard]] std::string layout() const;
  [[nodiscard]] size_t bytes(const control::Extent& extent) const;
  [[nodiscard]] Shares whole_on_first_rank(const Cache& cache) const;
  void for_each_piece(const control::Extent& extent, std::byte* rows,
                      FunctionRef<void(const Piece&)> visit) const;
  void copy_rows(const Piece& piece, size_t sequence, Range heads, Direction direction) const;

  const Caches& caches_;
  PageTable& pages_;
  comm::Group& group_;
  Executor& threads_;
};

struct DrafterTraits {
  size_t vocabulary_size;  ///< Padding may make it differ from the model's.
  bool needs_checkpoints;  ///< If so, it can take back only the tokens that were revocable.
};

}  // namespace numoe::engine
