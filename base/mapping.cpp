#include "base/mapping.h"

#include <sys/mman.h>
#include <sys/shm.h>

#include <cstdint>

#include "base/range.h"

namespace numoe {

void Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

Mapping map_private(size_t bytes) {
  bytes = round_up(bytes, kHugePageBytes);
  void* found = mmap(nullptr, bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (found == MAP_FAILED) return {nullptr, {0}};
  const auto address = reinterpret_cast<uintptr_t>(found);
  const size_t before = round_up(address, kHugePageBytes) - address;
  std::byte* start = static_cast<std::byte*>(found) + before;
  if (before != 0) munmap(found, before);
  munmap(start + bytes, kHugePageBytes - before);
  return {start, {bytes}};
}

Mapping map_segment(int id) {
  shmid_ds facts{};
  Mapping mapping = shmctl(id, IPC_STAT, &facts) == 0 ? map_private(facts.shm_segsz) : Mapping();
  if (mapping && shmat(id, mapping.get(), SHM_REMAP) != mapping.get()) mapping.reset();
  return mapping;
}

int create_segment(size_t bytes, int key) {
  return shmget(key, bytes, IPC_CREAT | IPC_EXCL | SHM_NORESERVE | 0600);
}

void release_segment(int id) { shmctl(id, IPC_RMID, nullptr); }

}  // namespace numoe
