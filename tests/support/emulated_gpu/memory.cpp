// The emulated cards' memory, which can be touched only while that card's queued work runs, and those queues.

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string_view>

#include "base/units.h"
#include "cuda_runtime.h"

namespace numoe::emulated {
namespace {

constexpr size_t kCardBytes = 2 * kGiB;

struct Card {
  std::map<void*, size_t> allocations;
  std::deque<std::function<void()>> queue;
  uint64_t work_done = 0;

  void protect(int protection) const {
    for (const auto& [start, bytes] : allocations) mprotect(start, bytes, protection);
  }
};

std::mutex mutex;
std::map<int, Card> cards;

int card_of(cudaStream_t stream) { return stream != cudaStreamPerThread ? stream->card : current_card; }

cudaError_t run_until(int number, uint64_t count) {
  const std::scoped_lock lock(mutex);
  Card& card = cards[number];
  card.protect(PROT_READ | PROT_WRITE);
  for (; card.work_done < count && !card.queue.empty(); ++card.work_done, card.queue.pop_front())
    card.queue.front()();
  card.protect(PROT_NONE);
  return cudaSuccess;
}

}  // namespace

void enqueue(int card, std::function<void()> work) {
  const std::scoped_lock lock(mutex);
  cards[card].queue.push_back(std::move(work));
}

}  // namespace numoe::emulated

using namespace numoe::emulated;

cudaError_t cudaGetDeviceCount(int* count) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *count = 1 + static_cast<int>(std::ranges::count(std::string_view(visible != nullptr ? visible : ""), ','));
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* all_bytes) {
  *free_bytes = *all_bytes = kCardBytes;
  for (const auto& [start, bytes] : cards[current_card].allocations) *free_bytes -= bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(*memory, bytes, MADV_HUGEPAGE);
  std::memset(*memory, 0xFF, bytes);  // NaN in every type.
  cards[current_card].allocations[*memory] = bytes;
  cards[current_card].protect(PROT_NONE);
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  for (auto& [number, card] : cards) {
    if (const auto found = card.allocations.extract(memory)) munmap(memory, found.mapped());
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_stride, const void* from, size_t from_stride, size_t bytes,
                              size_t rows, int /*kind*/, cudaStream_t stream) {
  enqueue(card_of(stream), [=] {
    for (size_t row = 0; row < rows; ++row)
      std::memcpy(static_cast<char*>(to) + row * to_stride,
                  static_cast<const char*>(from) + row * from_stride, bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->card != card_of(stream)) return cudaErrorInvalidValue;
  event->work_before = cards[event->card].work_done + cards[event->card].queue.size();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return run_until(event->card, event->work_before); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return run_until(card_of(stream), UINT64_MAX); }

cudaError_t cudaDeviceSynchronize() { return run_until(current_card, UINT64_MAX); }
