#include "node/arena.h"

#include <numa.h>
#include <numaif.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <tuple>

#include "base/counter.h"
#include "base/error.h"
#include "base/range.h"
#include "base/units.h"

namespace numoe::node {
namespace {

constexpr size_t kSmallestPiece = 256 * kMiB;
/// MADV_COLLAPSE, of Linux 6.1.
constexpr int kCollapse = 25;

bool bind_to_nodes(void* start, size_t bytes, const std::vector<unsigned>& nodes) {
  const std::unique_ptr<bitmask, decltype(&numa_bitmask_free)> mask(numa_bitmask_alloc(nodes.back() + 1),
                                                                    numa_bitmask_free);
  for (const unsigned node : nodes) numa_bitmask_setbit(mask.get(), node);
  // A strict binding makes the kernel evict page cache from the node rather than use a distant one.
  const int policy = nodes.size() == 1 ? MPOL_BIND : MPOL_INTERLEAVE;
  return mbind(start, bytes, policy, mask->maskp, mask->size + 1, 0) == 0;
}

}  // namespace

void* Arena::allocate_bytes(size_t bytes) {
  allocated_bytes_ += round_up(bytes, kFalseSharingBytes);
  const size_t asked = std::exchange(bytes, round_up(bytes + RedZones::kLeastBytes, kFalseSharingBytes));
  if (pieces_.empty() || pieces_.back().used + bytes > size_of(pieces_.back().start))
    add_piece(std::max(bytes, kSmallestPiece));
  Piece& piece = pieces_.back();
  std::byte* start = piece.start.get() + std::exchange(piece.used, piece.used + bytes);
  red_zones_.add({start + asked, start + bytes});
  return start;
}

void Arena::copy(const RowCopy& rows) const {
  for (size_t row = 0; row < rows.rows; ++row)
    std::copy_n(rows.from + row * rows.from_stride, rows.bytes, rows.to + row * rows.to_stride);
}

void Arena::add_piece(size_t bytes) {
  Mapping start = map_private(bytes);
  if (!start) {
    const std::string reason = errno_text();
    throw Error("cannot reserve {} of address space: {}; lower -c or -ub, or raise ulimit -v",
                format_bytes(bytes), reason);
  }
  place(start.get(), size_of(start));
  pieces_.push_back({std::move(start)});
}

void Arena::place(std::byte* start, size_t bytes) {
  madvise(start, bytes, MADV_HUGEPAGE);
  if (!nodes_.empty() && !bind_to_nodes(start, bytes, nodes_)) binding_failure_ = errno_text();
}

size_t Arena::shared_bytes() const {
  size_t bytes = 0;
  for (const Piece& piece : pieces_) bytes += piece.shared_bytes();
  return bytes;
}

void Arena::share(std::byte* segment) {
  for (const Piece& piece : pieces_) {
    const size_t bytes = piece.shared_bytes();
    if (bytes == 0) continue;
    // With an old size of 0, the pages are mapped once more.
    if (mremap(segment, 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, piece.start.get()) == MAP_FAILED)
      throw Error("cannot map the weights as shared memory: {}; raise ulimit -v", errno_text());
    place(piece.start.get(), bytes);
    segment += bytes;
  }
}

size_t Arena::shared_offset(const std::byte* address) const {
  size_t offset = 0;
  for (const Piece& piece : pieces_) {
    if (!std::less()(address, piece.start.get()) && std::less()(address, piece.start.get() + piece.used))
      return offset + static_cast<size_t>(address - piece.start.get());
    offset += piece.shared_bytes();
  }
  throw std::logic_error("an address is outside its arena");
}

bool Arena::make_huge(Executor& threads) const {
  // Each call has all CPUs drain their lists of pages, so it should do much.
  constexpr size_t kTaskBytes = 32 * kHugePageBytes;
  red_zones_.lift();
  std::atomic<bool> has_failed = false;
  std::vector<std::span<std::byte>> tasks;
  for (const Piece& piece : pieces_) {
    for (size_t at = 0; at < piece.shared_bytes(); at += kTaskBytes)
      tasks.emplace_back(piece.start.get() + at, std::min(kTaskBytes, piece.shared_bytes() - at));
  }
  threads.run(tasks.size(), [&](size_t index, size_t /*thread*/) {
    const std::span<std::byte> own = tasks[index];
    // A huge page lands on the node of the small ones that it replaces, and there must be one.
    for (size_t at = 0; at < own.size(); at += kHugePageBytes) own[at] = {};
    if (madvise(own.data(), own.size(), kCollapse) != 0) has_failed = true;
  });
  return !has_failed;
}

void Arena::touch() const {
  // A fault also maps so many small pages around it.
  constexpr size_t kFaultBytes = 64 * kKiB;
  for (const std::span<const std::byte> bytes : used_spans()) {
    for (size_t at = 0; at < bytes.size(); at += kFaultBytes)
      std::ignore = static_cast<const volatile std::byte&>(bytes[at]) == std::byte{};
  }
}

std::vector<std::span<const std::byte>> Arena::used_spans() const {
  red_zones_.lift();
  std::vector<std::span<const std::byte>> spans;
  spans.reserve(pieces_.size());
  for (const Piece& piece : pieces_) spans.emplace_back(piece.start.get(), piece.used);
  return spans;
}

std::string Arena::lock() const {
  for (const std::span<const std::byte> bytes : used_spans()) {
    if (mlock(bytes.data(), bytes.size()) != 0) return errno_text();
  }
  return "";
}

std::optional<double> Arena::measure_local_share() const {
  std::vector<void*> pages;
  for (const Piece& piece : pieces_) {
    for (size_t offset = 0; offset < piece.used; offset += kHugePageBytes)
      pages.push_back(piece.start.get() + offset);
  }
  std::vector<int> page_nodes(pages.size());
  if (move_pages(0, pages.size(), pages.data(), nullptr, page_nodes.data(), 0) != 0) return std::nullopt;
  std::erase_if(page_nodes, [](int node) { return node < 0; });
  if (page_nodes.empty()) return std::nullopt;
  const auto local =
      std::ranges::count_if(page_nodes, [&](int node) { return std::ranges::count(nodes_, node) != 0; });
  return static_cast<double>(local) / static_cast<double>(page_nodes.size());
}

}  // namespace numoe::node
