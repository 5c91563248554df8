#pragma once

// Stands in for CUDA, so that hosts without a GPU run the real back end: kernels are compiled as C++, and
// their threads are fibers. It shows wrong results, missing waits and stray reads of the GPU's memory, but no
// race between blocks, and no speed.

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(threads, blocks)
#define __shared__ static  // Blocks run one at a time.

struct dim3 {
  unsigned x, y, z;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace numoe::emulated {

using Words = std::array<uint32_t, 6>;

/// Every lane of a warp gives some words, and gets those of all lanes.
const Words* meet_warp(Words own);
void meet_block();
/// Runs `thread` for each thread of the grid.
void run_grid(dim3 grid, unsigned thread_count, const std::function<void()>& thread);

inline thread_local int current_card = 0;

}  // namespace numoe::emulated

/// Its work is put off until something waits for it.
struct EmulatedStream {
  void enqueue(std::function<void()> work);
  void run_until(uint64_t count);

  int card = numoe::emulated::current_card;
  size_t number = 0;  ///< Among those of its card.
  std::deque<std::function<void()>> queue = {};
  uint64_t work_done = 0;
};
struct EmulatedEvent {
  int card = numoe::emulated::current_card;
  EmulatedStream* stream = nullptr;
  uint64_t work_before = 0;
  unsigned queries = 0;
};

inline void __syncthreads() { numoe::emulated::meet_block(); }
inline void __syncwarp() { numoe::emulated::meet_warp({}); }

template <typename Number>
Number __shfl_xor_sync(unsigned /*lanes*/, Number value, int bits) {
  const auto* all = numoe::emulated::meet_warp({std::bit_cast<uint32_t>(value)});
  return std::bit_cast<Number>(all[threadIdx.x % 32 ^ static_cast<unsigned>(bits)][0]);
}

inline void atomicAdd(unsigned* sum, unsigned addend) { *sum += addend; }

inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  return sum;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (unsigned i = 0; i < 4; ++i)
    result |= static_cast<unsigned>(bytes >> 8 * (selectors >> 4 * i & 7U) & 0xFFU) << 8 * i;
  return result;
}

// Those of backend/cuda/intrinsics.h.
namespace numoe::backend::cuda {

inline void prefetch(const void* /*line*/) {}
inline void wait_for_inputs() {}
float half_to_float(uint16_t bits);
void multiply_bytes(uint32_t upper, uint32_t lower, uint32_t column, int (&sums)[4]);
uint32_t pack_halves(float low, float high);
void multiply_halves(uint4 rows, uint2 column, float (&sums)[4]);

}  // namespace numoe::backend::cuda

#define CUDART_VERSION 13000

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorNotReady, cudaErrorNoDevice };
/// Each has the value that the card reports.
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount = 2,
  cudaDevAttrGlobalMemoryBusWidth = 256,
  cudaDevAttrClockRate = 1'000'000,
  cudaDevAttrMemoryClockRate = 5'000'000
};
enum {
  cudaStreamNonBlocking,
  cudaEventDisableTiming,
  cudaMemcpyDefault,
  cudaHostRegisterMapped,
  cudaHostRegisterPortable,
  cudaLaunchAttributeProgrammaticStreamSerialization
};

using cudaStream_t = EmulatedStream*;
using cudaEvent_t = EmulatedEvent*;
inline constexpr cudaStream_t cudaStreamPerThread = nullptr;

struct cudaDeviceProp {
  const char* name = "emulated GPU";
  size_t totalGlobalMem = size_t{2} << 30;
  int major = 9;
  int minor = 0;
  int canUseHostPointerForRegisteredMem = 1;
};
struct cudaFuncAttributes {
  int ptxVersion = 90;
};
struct cudaLaunchAttribute {
  int id;
  struct {
    int programmaticStreamSerializationAllowed;
  } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

template <typename Job>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Job), const Job& job) {
  static_assert(sizeof(Job) <= 4096);
  const dim3 grid = config->gridDim;
  const unsigned threads = config->blockDim.x;
  if (grid.x * grid.y * grid.z == 0 || grid.y > 65535 || grid.z > 65535 || threads % 32 != 0 ||
      threads > 1024 || config->stream->card != numoe::emulated::current_card)
    return cudaErrorInvalidValue;
  config->stream->enqueue([=] { numoe::emulated::run_grid(grid, threads, [&] { kernel(job); }); });
  return cudaSuccess;
}

/// One for each entry of CUDA_VISIBLE_DEVICES, or else one.
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* all_bytes);
cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_stride, const void* from, size_t from_stride, size_t bytes,
                              size_t rows, int kind, cudaStream_t stream);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
/// The work is done only at the third query.
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int flags);
cudaError_t cudaHostRegister(void* start, size_t bytes, int flags);
cudaError_t cudaHostUnregister(void* start);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaDeviceSynchronize();

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, 0, from, 0, bytes, 1, kind, stream);
}
inline cudaError_t cudaSetDevice(int card) {
  numoe::emulated::current_card = card;
  return cudaSuccess;
}
inline const char* cudaGetErrorString(cudaError_t /*status*/) { return "invalid argument"; }

/// For calls that have nothing to do here.
inline constexpr auto kSucceed = [](auto... /*arguments*/) { return cudaSuccess; };
inline constexpr auto cudaGetLastError = kSucceed, cudaGetDeviceProperties = kSucceed,
                      cudaFuncGetAttributes = kSucceed, cudaStreamDestroy = kSucceed;

inline void cudaDriverGetVersion(int* version) { *version = CUDART_VERSION; }

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*card*/) {
  *value = attribute;
  return cudaSuccess;
}
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, int /*flags*/) {
  *event = new EmulatedEvent;
  return cudaSuccess;
}
inline void cudaEventDestroy(cudaEvent_t event) { delete event; }
