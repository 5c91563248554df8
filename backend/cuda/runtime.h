#pragma once

// Owners for the handles of CUDA's runtime, and one way to start a kernel.

#include <cuda_runtime.h>

#include <memory>
#include <string>
#include <type_traits>

namespace numoe::backend::cuda {

/// Throws no std::runtime_error, since that would be reported as something that the user can cure.
class Fault : public std::exception {
 public:
  explicit Fault(cudaError_t status)
      : message_(std::string("the GPU failed: ") + cudaGetErrorString(status)) {}
  [[nodiscard]] const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw Fault(status);
}

struct Release {
  void operator()(cudaStream_t stream) const { cudaStreamDestroy(stream); }
  void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
  void operator()(std::byte* memory) const { cudaFree(memory); }
};

using Stream = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, Release>;
using Event = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, Release>;
using Allocation = std::unique_ptr<std::byte, Release>;

/// Throws an Error if the card has no room.
Allocation allocate(size_t bytes);

inline Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return Stream(stream);
}

inline Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return Event(event);
}

struct Grid {
  size_t x;
  size_t y;
  size_t z;
  size_t threads;
};

inline size_t attribute_of(int card, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, card));
  return static_cast<size_t>(value);
}

/// The stream in which kernels run.
class Queue {
 public:
  /// The calling thread must have selected the `card`. If kernels `overlap`, one starts while the last is
  /// still running, and waits in `wait_for_inputs`.
  Queue(int card, bool overlap) : card_(card), overlap_(overlap) {}

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }
  [[nodiscard]] size_t multiprocessors() const { return multiprocessors_; }
  /// CUDA gives each thread one current card, and a thread may drive several.
  [[nodiscard]] cudaError_t select_card() const { return cudaSetDevice(card_); }

  template <typename Job>
  void launch(void (*kernel)(Job), Grid grid, const Job& job) const {
    cudaLaunchAttribute early_start{};
    early_start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early_start.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config{};
    config.gridDim = {static_cast<unsigned>(grid.x), static_cast<unsigned>(grid.y),
                      static_cast<unsigned>(grid.z)};
    config.blockDim = {static_cast<unsigned>(grid.threads), 1, 1};
    config.stream = stream();
    config.attrs = &early_start;
    config.numAttrs = overlap_ ? 1 : 0;
    check(select_card());
    check(cudaLaunchKernelEx(&config, kernel, job));
  }

 private:
  Stream stream_ = make_stream();
  int card_;
  bool overlap_;
  size_t multiprocessors_ = attribute_of(card_, cudaDevAttrMultiProcessorCount);
};

}  // namespace numoe::backend::cuda
