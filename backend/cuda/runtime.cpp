#include "backend/cuda/runtime.h"

#include "base/error.h"
#include "base/units.h"

namespace numoe::backend::cuda {

Allocation allocate(size_t bytes) {
  void* memory = nullptr;
  if (cudaMalloc(&memory, bytes) != cudaSuccess) {
    throw Error("the GPU did not give {} ({}); stop other programs on it, or lower --gpu-memory",
                format_bytes(bytes), cudaGetErrorString(cudaGetLastError()));
  }
  return Allocation(static_cast<std::byte*>(memory));
}

}  // namespace numoe::backend::cuda
