#pragma once

#include <cstddef>

namespace numoe::comm {

/// All the ranks of this job. It owns the MPI library's lifetime; a lone process does not start MPI at all.
class World {
 public:
  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  [[nodiscard]] size_t rank() const { return rank_; }
  [[nodiscard]] size_t size() const { return size_; }

  /// Ends every rank, for faults after which they cannot agree on anything.
  [[noreturn]] void abort(int exit_status) const;

 private:
  bool uses_mpi_;
  size_t rank_ = 0;
  size_t size_ = 1;
};

}  // namespace numoe::comm
