#pragma once

#include <cstddef>
#include <vector>

namespace numoe::engine {

/// Where each rank keeps its rows of the experts that a card may fetch. All ranks list the same matrices in
/// the same order, and after the load the coordinator also has the lists of the others on its host.
class ExpertDirectory {
 public:
  /// `rows` is null if this rank has none of the matrix.
  void add(const std::byte* rows) { lists_[0].push_back(rows); }
  [[nodiscard]] const std::vector<const std::byte*>& own() const { return lists_[0]; }

  /// The coordinator adds the others' in the order of their ranks.
  void add_list(std::vector<const std::byte*> list) { lists_.push_back(std::move(list)); }
  /// Only for the coordinator. A forecast has no other list, and gets null.
  [[nodiscard]] const std::byte* find(size_t rank, size_t entry) const {
    return rank < lists_.size() ? lists_[rank][entry] : nullptr;
  }

 private:
  std::vector<std::vector<const std::byte*>> lists_{1};
};

}  // namespace numoe::engine
