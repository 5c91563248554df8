#pragma once

#include <cstddef>
#include <functional>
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

  void when_complete(std::function<void()> action) { actions_.push_back(std::move(action)); }
  /// For when all lists are there, and the rows are loaded.
  void complete(bool is_pinned) {
    is_pinned_ = is_pinned;
    for (const std::function<void()>& action : actions_) action();
  }
  /// A copy from other memory would hold the host up until it is done.
  [[nodiscard]] bool is_pinned() const { return is_pinned_; }

 private:
  std::vector<std::vector<const std::byte*>> lists_{1};
  std::vector<std::function<void()>> actions_;
  bool is_pinned_ = true;
};

}  // namespace numoe::engine
