#include "comm/world.h"

#include <mpi.h>

#include <cstdlib>

#include "comm/mpirun.h"

namespace numoe::comm {

World::World() : uses_mpi_(started_by_mpirun()) {
  if (!uses_mpi_) return;
  int granted = 0;
  int rank = 0;
  int size = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  rank_ = static_cast<size_t>(rank);
  size_ = static_cast<size_t>(size);
}

World::~World() {
  if (uses_mpi_) MPI_Finalize();
}

void World::abort(int exit_status) const {
  if (uses_mpi_) MPI_Abort(MPI_COMM_WORLD, exit_status);
  std::_Exit(exit_status);
}

}  // namespace numoe::comm
