// Prints "usage RANK ALLOCATIONS PEAK_RESIDENT_BYTES" when a rank ends.

#include <sys/resource.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-*): the names are glibc's.
extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
}

namespace {

std::atomic<long> allocations{0};

void* counted(void* memory) {
  ++allocations;
  return memory;
}

[[gnu::destructor]] void report() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::fprintf(stderr, "usage %s %ld %ld\n", std::getenv("OMPI_COMM_WORLD_RANK"), allocations.load(),
               usage.ru_maxrss * 1024);
}

}  // namespace

extern "C" {
void* malloc(size_t size) noexcept { return counted(__libc_malloc(size)); }
void* calloc(size_t count, size_t size) noexcept { return counted(__libc_calloc(count, size)); }
void* realloc(void* old, size_t size) noexcept { return counted(__libc_realloc(old, size)); }
void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return counted(__libc_memalign(alignment, size));
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-*)
