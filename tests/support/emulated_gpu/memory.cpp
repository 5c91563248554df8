// The emulated cards' memory, which can be touched only while that card's queued work runs, and those queues.

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string_view>

#include "cuda_runtime.h"

namespace numoe::emulated {
namespace {

struct Card {
  std::map<void*, size_t> allocations;
  std::deque<EmulatedStream> streams;

  void protect(int protection) const {
    for (const auto& [start, bytes] : allocations) mprotect(start, bytes, protection);
  }
};

std::mutex mutex;
std::map<int, Card> cards;
std::map<const char*, size_t> pinned;

EmulatedStream& stream_of(cudaStream_t stream) {
  thread_local std::map<int, EmulatedStream> own;
  return stream != cudaStreamPerThread ? *stream : own[current_card];
}

cudaError_t finish(EmulatedStream& stream, uint64_t count = UINT64_MAX) {
  const std::scoped_lock lock(mutex);
  cards[stream.card].protect(PROT_READ | PROT_WRITE);
  stream.run_until(count);
  cards[stream.card].protect(PROT_NONE);
  return cudaSuccess;
}

bool is_pinned(const char* start, size_t bytes) {
  const auto after = pinned.upper_bound(start);
  return after != pinned.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

}  // namespace
}  // namespace numoe::emulated

using namespace numoe::emulated;

void EmulatedStream::enqueue(std::function<void()> work) { queue.push_back(std::move(work)); }

void EmulatedStream::run_until(uint64_t count) {
  for (; work_done < count && !queue.empty(); ++work_done, queue.pop_front()) queue.front()();
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && *visible == '\0') return cudaErrorNoDevice;
  *count = 1 + static_cast<int>(std::ranges::count(std::string_view(visible != nullptr ? visible : ""), ','));
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* all_bytes) {
  *free_bytes = *all_bytes = cudaDeviceProp().totalGlobalMem;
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
  // Two of a back end's three streams are for experts. A real copy from pageable memory would hold up the
  // host.
  const bool is_for_experts = stream != cudaStreamPerThread && stream->number % 3 != 0;
  if (is_for_experts && !is_pinned(static_cast<const char*>(from), bytes)) return cudaErrorInvalidValue;
  stream_of(stream).enqueue([=] {
    for (size_t row = 0; row < rows; ++row)
      std::memcpy(static_cast<char*>(to) + row * to_stride,
                  static_cast<const char*>(from) + row * from_stride, bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* start, size_t bytes, int /*flags*/) {
  pinned[static_cast<const char*>(start)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* start) {
  pinned.erase(static_cast<const char*>(start));
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int /*flags*/) {
  std::deque<EmulatedStream>& streams = cards[current_card].streams;
  *stream = &streams.emplace_back(EmulatedStream{.number = streams.size()});
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->card != stream->card) return cudaErrorInvalidValue;
  *event = {event->card, stream, stream->work_done + stream->queue.size()};
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event) {
  if (event->stream != nullptr)
    stream->enqueue([then = *event] { then.stream->run_until(then.work_before); });
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return event->stream != nullptr ? finish(*event->stream, event->work_before) : cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return ++event->queries < 3 ? cudaErrorNotReady : cudaEventSynchronize(event);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return finish(stream_of(stream)); }

cudaError_t cudaDeviceSynchronize() {
  for (EmulatedStream& stream : cards[current_card].streams) finish(stream);
  return cudaSuccess;
}
