#pragma once

#include <cstddef>
#include <memory>

#include "base/units.h"

namespace numoe {

inline constexpr size_t kHugePageBytes = 2 * kMiB;

struct Unmap {
  size_t bytes;
  void operator()(std::byte* start) const;
};

/// Owns some addresses.
using Mapping = std::unique_ptr<std::byte, Unmap>;

inline size_t size_of(const Mapping& mapping) { return mapping.get_deleter().bytes; }

// Both begin at a huge page. If they fail, they are null and errno says why.
/// Zeros that cost nothing until they are touched.
Mapping map_private(size_t bytes);
/// A System V segment, which unlike a file in /dev/shm may be as large as the memory.
Mapping map_segment(int id);

/// Zeros that only this user can map. Returns their id, or -1 as shmget does.
int create_segment(size_t bytes, int key = 0);
/// It goes with its last mapping, however that ends. Until then, others can still map it.
void release_segment(int id);

}  // namespace numoe
