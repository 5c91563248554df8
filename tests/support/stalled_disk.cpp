// Makes the disk of the rank that STALLED_RANK names hang when the matrices are read. With SLOW_DISK, every
// rank takes long over each part of them.

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the declaration is glibc's.
extern "C" int posix_fadvise(int /*file*/, off_t /*first*/, off_t /*count*/, int advice) noexcept {
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  const char* stalled = std::getenv("STALLED_RANK");
  while (rank != nullptr && stalled != nullptr && std::string_view(rank) == stalled) pause();
  if (advice == POSIX_FADV_RANDOM && std::getenv("SLOW_DISK") != nullptr) usleep(300'000);
  return 0;
}
