#include "engine/cache/snapshot.h"

#include "base/error.h"

namespace numoe::engine {
namespace {

/// Bounds the memory that the other ranks need while rows move.
constexpr size_t kPieceBytes = 4 * kMiB;

size_t head_count(const Cache& cache) { return std::ranges::max(cache.shape.heads, {}, &Range::end).end; }

size_t bytes_of_all_heads(const Cache& cache) { return head_count(cache) * cache.row_bytes; }

Range saved_rows(const Cache& cache, const control::Extent& extent) {
  if (!cache.is_ring()) return {extent.first() / cache.ratio, extent.length() / cache.ratio};
  if (extent.only_pages()) return {};
  const Retention& retention = cache.shape.retention;
  const size_t first = extent.settled() - std::min(extent.settled(), retention.history);
  return {first, std::min(extent.length(), first + retention.ring_rows)};
}

/// Of the ranks that hold a head, only the first keeps it.
Shares without_repeats(Shares heads) {
  size_t taken = 0;
  for (Range& share : heads) {
    share = share.overlap({taken, SIZE_MAX});
    taken = std::max(taken, share.end);
  }
  return heads;
}

}  // namespace

comm::Transfer Snapshots::Piece::transfer(const Shares& has, const Shares& needs) const {
  return {table, indices.size(), bytes_of_all_heads(cache), cache.row_bytes, has, needs};
}

void Snapshots::require_sequence(size_t sequence, size_t length) const {
  if (sequence >= pages_.sequence_count())
    throw Error("there is no sequence {}; name one of the {} loaded", sequence, pages_.sequence_count());
  if (length > pages_.length(sequence)) {
    throw Error("sequence {} has {} tokens, but the snapshot leaves out the first {}; use a whole snapshot",
                sequence, pages_.length(sequence), length);
  }
}

Snapshot Snapshots::make_room(size_t first, size_t length, size_t settled, bool only_pages) const {
  Snapshot snapshot;
  snapshot.extent.set_first(first);
  snapshot.extent.set_length(length);
  snapshot.extent.set_settled(settled);
  snapshot.extent.set_only_pages(only_pages);
  snapshot.layout = layout();
  snapshot.rows.resize(bytes(snapshot.extent));
  return snapshot;
}

Snapshot Snapshots::prepare(size_t sequence, size_t first) const {
  require_sequence(sequence, first);
  return make_room(first, pages_.length(sequence), pages_.settled(sequence), false);
}

Snapshot Snapshots::prepare_pages(size_t sequence, Range positions) const {
  require_sequence(sequence, positions.end);
  return make_room(positions.begin, positions.end, positions.end, true);
}

CacheTraits Snapshots::traits() const {
  CacheTraits traits{.needs_checkpoints = caches_.needs_checkpoints(), .layout = layout()};
  for (const Cache& cache : caches_.all()) {
    if (!cache.is_ring()) traits.position_bytes += ceil_div(bytes_of_all_heads(cache), cache.ratio);
  }
  return traits;
}

void Snapshots::check(size_t sequence, const Snapshot& snapshot) const {
  const control::Extent& extent = snapshot.extent;
  require_sequence(sequence, extent.first());
  const size_t room = pages_.context() - pages_.positions_in_use() + pages_.length(sequence);
  if (extent.length() > room)
    throw Error("a snapshot of {} tokens exceeds the {} left in the context; raise -c", extent.length(),
                room);
  if (!is_whole(snapshot))
    throw Error("a snapshot is damaged, or of another shape of model or cache type; run its tokens again");
}

bool Snapshots::is_whole(const Snapshot& snapshot) const {
  const control::Extent& extent = snapshot.extent;
  return snapshot.layout == layout() && extent.length() <= pages_.context() &&
         std::max(extent.first(), extent.settled()) <= extent.length() &&
         extent.length() - extent.settled() <= kMostRevocableTokens && snapshot.rows.size() == bytes(extent);
}

std::string Snapshots::layout() const {
  std::string text;
  for (const Cache& cache : caches_.all()) {
    const CacheShape& shape = cache.shape;
    text +=
        fmt::format("{} {}x{} {},", shape.type.name, head_count(cache), shape.width, shape.retention.history);
    if (cache.ratio != 1) text += fmt::format("of {},", cache.ratio);
  }
  return text;
}

size_t Snapshots::bytes(const control::Extent& extent) const {
  size_t total = 0;
  for (const Cache& cache : caches_.all())
    total += saved_rows(cache, extent).size() * bytes_of_all_heads(cache);
  return total;
}

Shares Snapshots::whole_on_first_rank(const Cache& cache) const {
  return Plan{group_.size()}.whole_on_first_rank(head_count(cache));
}

void Snapshots::save(const control::Move& move, std::span<std::byte> rows) const {
  for_each_piece(move.extent(), rows.data(), [&](const Piece& piece) {
    const Shares senders = without_repeats(piece.cache.shape.heads);
    copy_rows(piece, move.sequence(), senders[group_.rank()], Direction::kOutOfCache);
    group_.exchange({piece.transfer(senders, whole_on_first_rank(piece.cache))}, threads_);
  });
}

void Snapshots::restore(const control::Move& move, std::span<const std::byte> rows) const {
  pages_.resize(move.sequence(), move.extent().length());
  pages_.settle(move.sequence(), move.extent().settled());
  // The coordinator has all of the table, so the exchange only reads it.
  for_each_piece(move.extent(), const_cast<std::byte*>(rows.data()), [&](const Piece& piece) {
    const Shares& holders = piece.cache.shape.heads;
    group_.exchange({piece.transfer(whole_on_first_rank(piece.cache), holders)}, threads_);
    copy_rows(piece, move.sequence(), holders[group_.rank()], Direction::kIntoCache);
  });
}

void Snapshots::for_each_piece(const control::Extent& extent, std::byte* rows,
                               FunctionRef<void(const Piece&)> visit) const {
  std::vector<std::byte> staging;
  for (const Cache& cache : caches_.all()) {
    const Range all = saved_rows(cache, extent);
    const size_t step = ceil_div(kPieceBytes, bytes_of_all_heads(cache));
    for (size_t first = all.begin; first < all.end; first += step) {
      const Range indices = all.overlap({first, first + step});
      const size_t size = indices.size() * bytes_of_all_heads(cache);
      if (group_.rank() != 0) staging.resize(size);
      visit({cache, indices, group_.rank() == 0 ? std::exchange(rows, rows + size) : staging.data()});
    }
  }
}

void Snapshots::copy_rows(const Piece& piece, size_t sequence, Range heads, Direction direction) const {
  const Cache& cache = piece.cache;
  const size_t stride = bytes_of_all_heads(cache);
  const size_t row_bytes = cache.row_bytes;
  const size_t blocks = ceil_div(piece.indices.size(), kernels::kBlockPositions);
  threads_.run(blocks * heads.size(), [&](size_t task, size_t /*thread*/) {
    const size_t head = heads.begin + task / blocks;
    const Range part = even_share(piece.indices.size(), blocks, task % blocks, kernels::kBlockPositions);
    for (size_t i = part.begin, rows = 0; i < part.end; i += rows) {
      rows = std::min(part.end - i, cache.rows_in_line(piece.indices.begin + i));
      std::byte* cached = cache.row(pages_.pages_of(sequence), head, piece.indices.begin + i);
      std::byte* in_table = piece.table + i * stride + head * row_bytes;
      cache.memory.copy(direction == Direction::kIntoCache
                            ? RowCopy{cached, in_table, row_bytes, rows, row_bytes, stride}
                            : RowCopy{in_table, cached, row_bytes, rows, stride, row_bytes});
    }
  });
}

}  // namespace numoe::engine
