// The emulated GPU's memory, which the host can touch only while queued work runs, and that queue.

#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "base/units.h"
#include "cuda_runtime.h"

namespace numoe::emulated {
namespace {

constexpr size_t kCardBytes = 2 * kGiB;

std::mutex mutex;
std::map<void*, size_t> allocations;
std::deque<std::function<void()>> queue;
uint64_t work_done = 0;

void protect_all(int protection) {
  for (const auto& [start, bytes] : allocations) mprotect(start, bytes, protection);
}

cudaError_t run_until(uint64_t count) {
  const std::scoped_lock lock(mutex);
  protect_all(PROT_READ | PROT_WRITE);
  for (; work_done < count && !queue.empty(); ++work_done, queue.pop_front()) queue.front()();
  protect_all(PROT_NONE);
  return cudaSuccess;
}

}  // namespace

void enqueue(std::function<void()> work) {
  const std::scoped_lock lock(mutex);
  queue.push_back(std::move(work));
}

}  // namespace numoe::emulated

using namespace numoe::emulated;

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* all_bytes) {
  *free_bytes = *all_bytes = kCardBytes;
  for (const auto& [start, bytes] : allocations) *free_bytes -= bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(*memory, bytes, MADV_HUGEPAGE);
  std::memset(*memory, 0xFF, bytes);  // NaN in every type.
  allocations[*memory] = bytes;
  protect_all(PROT_NONE);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  munmap(memory, allocations.extract(memory).mapped());
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_stride, const void* from, size_t from_stride, size_t bytes,
                              size_t rows, int /*kind*/, cudaStream_t /*stream*/) {
  enqueue([=] {
    for (size_t row = 0; row < rows; ++row)
      std::memcpy(static_cast<char*>(to) + row * to_stride,
                  static_cast<const char*>(from) + row * from_stride, bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t /*stream*/) {
  event->work_before = work_done + queue.size();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return run_until(event->work_before); }

cudaError_t cudaDeviceSynchronize() { return run_until(UINT64_MAX); }
