#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/executor.h"
#include "base/mapping.h"
#include "base/memory.h"
#include "node/red_zones.h"

namespace numoe::node {

/// Owns memory on given NUMA nodes, and hands out views of it that last as long as it does.
/// The memory starts as zeros and costs nothing until it is touched.
class Arena final : public Memory {
 public:
  /// Several nodes are interleaved; with none, the kernel chooses.
  explicit Arena(std::vector<unsigned> nodes) : nodes_(std::move(nodes)) {}

  [[nodiscard]] bool is_addressable() const override { return true; }
  void copy(const RowCopy& rows) const override;

  [[nodiscard]] size_t allocated_bytes() const { return allocated_bytes_; }
  /// All that was handed out, with the gaps between.
  [[nodiscard]] std::vector<std::span<const std::byte>> used_spans() const;

  /// The size of a segment for `share`.
  [[nodiscard]] size_t shared_bytes() const;
  /// Puts a segment's pages in place of all that was handed out, at the same addresses. Throws an Error if it
  /// cannot.
  void share(std::byte* segment);
  /// Where an address of this arena is in that segment.
  [[nodiscard]] size_t shared_offset(const std::byte* address) const;
  /// Gives a new segment huge pages, which by default Linux keeps for private memory. Returns whether it
  /// could.
  bool make_huge(Executor& threads) const;

  /// Maps the pages of a segment that has them already, so that no step waits for that.
  void touch() const;

  /// Why the kernel refused to bind the memory, or empty.
  [[nodiscard]] const std::string& binding_failure() const { return binding_failure_; }

  /// Keeps the memory out of swap. Returns why the kernel refused, or nothing.
  [[nodiscard]] std::string lock() const;

  /// Asks the kernel what share of a sample of the touched pages is on the nodes. Empty if it won't say.
  [[nodiscard]] std::optional<double> measure_local_share() const;

 private:
  struct Piece {
    Mapping start;
    size_t used = 0;

    [[nodiscard]] size_t shared_bytes() const { return round_up(used, kHugePageBytes); }
  };

  void* allocate_bytes(size_t bytes) override;
  void add_piece(size_t bytes);
  void place(std::byte* start, size_t bytes);

  std::vector<unsigned> nodes_;
  std::vector<Piece> pieces_;
  size_t allocated_bytes_ = 0;
  RedZones red_zones_;
  std::string binding_failure_;
};

}  // namespace numoe::node
