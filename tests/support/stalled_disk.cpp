// Makes the disk of the rank that STALLED_RANK names hang when the matrices are read.

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the declaration is glibc's.
extern "C" int posix_fadvise(int /*file*/, off_t /*first*/, off_t /*count*/, int /*advice*/) noexcept {
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  while (rank != nullptr && std::string_view(rank) == std::getenv("STALLED_RANK")) pause();
  return 0;
}
