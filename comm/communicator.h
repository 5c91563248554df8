#pragma once

#include <mpi.h>

#include <cstddef>

namespace numoe::comm {

/// Owns one MPI communicator. Making and destroying one are collective.
class Communicator {
 public:
  static Communicator of_world() {
    MPI_Comm handle = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &handle);
    return Communicator(handle);
  }

  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() { MPI_Comm_free(&handle_); }

  [[nodiscard]] MPI_Comm handle() const { return handle_; }

  [[nodiscard]] Communicator split_by_host() const {
    MPI_Comm handle = MPI_COMM_NULL;
    MPI_Comm_split_type(handle_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &handle);
    return Communicator(handle);
  }

  [[nodiscard]] Communicator split(size_t part) const {
    MPI_Comm handle = MPI_COMM_NULL;
    MPI_Comm_split(handle_, static_cast<int>(part), 0, &handle);
    return Communicator(handle);
  }

 private:
  explicit Communicator(MPI_Comm owned) : handle_(owned) {}

  MPI_Comm handle_;
};

}  // namespace numoe::comm
