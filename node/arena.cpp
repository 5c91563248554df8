#include "node/arena.h"

#include <numa.h>
#include <numaif.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/counter.h"
#include "base/error.h"
#include "base/range.h"
#include "base/units.h"

namespace numoe::node {
namespace {

constexpr size_t kSmallestMapping = 256 * kMiB;
constexpr size_t kHugePageBytes = 2 * kMiB;

bool bind_to_nodes(void* start, size_t bytes, const std::vector<unsigned>& nodes) {
  const std::unique_ptr<bitmask, decltype(&numa_bitmask_free)> mask(numa_bitmask_alloc(nodes.back() + 1),
                                                                    numa_bitmask_free);
  for (const unsigned node : nodes) numa_bitmask_setbit(mask.get(), node);
  // A strict binding makes the kernel evict page cache from the node rather than use a distant one.
  const int policy = nodes.size() == 1 ? MPOL_BIND : MPOL_INTERLEAVE;
  return mbind(start, bytes, policy, mask->maskp, mask->size + 1, 0) == 0;
}

}  // namespace

void Arena::Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

void* Arena::allocate_bytes(size_t bytes) {
  allocated_bytes_ += round_up(bytes, kFalseSharingBytes);
  const size_t asked = std::exchange(bytes, round_up(bytes + RedZones::kLeastBytes, kFalseSharingBytes));
  if (mappings_.empty() || mappings_.back().used + bytes > mappings_.back().start.get_deleter().bytes) {
    add_mapping(round_up(std::max(bytes, kSmallestMapping), kHugePageBytes));
  }
  Mapping& mapping = mappings_.back();
  std::byte* start = mapping.start.get() + std::exchange(mapping.used, mapping.used + bytes);
  red_zones_.add({start + asked, start + bytes});
  return start;
}

void Arena::copy(const RowCopy& rows) const {
  for (size_t row = 0; row < rows.rows; ++row)
    std::copy_n(rows.from + row * rows.from_stride, rows.bytes, rows.to + row * rows.to_stride);
}

void Arena::add_mapping(size_t bytes) {
  void* start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    const std::string reason = errno_text();
    throw Error("cannot reserve {} of address space: {}; lower -c or -ub, or raise ulimit -v",
                format_bytes(bytes), reason);
  }
  mappings_.push_back({{static_cast<std::byte*>(start), Unmap{bytes}}});
  madvise(start, bytes, MADV_HUGEPAGE);
  if (!nodes_.empty() && !bind_to_nodes(start, bytes, nodes_)) binding_failure_ = errno_text();
}

std::vector<std::span<const std::byte>> Arena::used_spans() const {
  red_zones_.lift();
  std::vector<std::span<const std::byte>> spans;
  spans.reserve(mappings_.size());
  for (const Mapping& mapping : mappings_) spans.emplace_back(mapping.start.get(), mapping.used);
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
  for (const Mapping& mapping : mappings_) {
    for (size_t offset = 0; offset < mapping.used; offset += kHugePageBytes)
      pages.push_back(mapping.start.get() + offset);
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
