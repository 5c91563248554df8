#pragma once

#include <mpi.h>

#include "comm/world.h"

namespace numoe::comm {

/// Owns one MPI communicator. Making and destroying one are collective.
class Communicator {
 public:
  /// Of the ranks that name the same `part`, in the order of their numbers in the world.
  explicit Communicator(const World& world, size_t part = 0) {
    MPI_Comm_split(MPI_COMM_WORLD, static_cast<int>(part), static_cast<int>(world.rank()), &handle_);
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() { MPI_Comm_free(&handle_); }

  [[nodiscard]] MPI_Comm handle() const { return handle_; }

 private:
  MPI_Comm handle_ = MPI_COMM_NULL;
};

}  // namespace numoe::comm
