#include "backend/accelerator.h"
#include "backend/cuda/token_steps.h"

namespace numoe::backend {
namespace {

/// The first generation with the integer tensor instruction that we use.
constexpr int kOldestGeneration = 8;

void require_driver() {
  int version = 0;
  cudaDriverGetVersion(&version);
  if (version == 0) throw NoCard("no NVIDIA driver is loaded; install one, and check it with nvidia-smi");
  if (version / 1000 < CUDART_VERSION / 1000) {
    throw Unusable("the NVIDIA driver is for CUDA {}, but numoe was built with CUDA {}; update the driver",
                   version / 1000, CUDART_VERSION / 1000);
  }
}

void require_success(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw Unusable("CUDA says '{}'; check nvidia-smi and CUDA_VISIBLE_DEVICES", cudaGetErrorString(status));
}

}  // namespace

size_t count_cards() {
  require_driver();
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice)
    throw NoCard("no CUDA-capable device is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  require_success(status);
  return static_cast<size_t>(count);
}

std::vector<uint64_t> list_card_bytes() {
  std::vector<uint64_t> bytes;
  try {
    for (size_t number = 0, count = count_cards(); number < count; ++number) {
      cudaDeviceProp card{};
      require_success(cudaGetDeviceProperties(&card, static_cast<int>(number)));
      bytes.push_back(card.major < kOldestGeneration ? 0 : card.totalGlobalMem);
    }
  } catch (const Unusable&) {
    bytes.clear();
  }
  return bytes;
}

Card find_card(size_t number) {
  if (const size_t count = count_cards(); number >= count)
    throw Unusable("there is no CUDA{} among the {} visible cards; check nvidia-smi and CUDA_VISIBLE_DEVICES",
                   number, count);
  cudaDeviceProp card{};
  require_success(cudaGetDeviceProperties(&card, static_cast<int>(number)));
  if (card.major < kOldestGeneration) {
    throw Unusable("the {} has compute capability {}.{}; use a card with {}.0 or later", card.name,
                   card.major, card.minor, kOldestGeneration);
  }
  if (card.canUseHostPointerForRegisteredMem == 0)
    throw Unusable("the {} cannot share addresses with this host; run on Linux itself, not in WSL",
                   card.name);
  require_success(cudaSetDevice(static_cast<int>(number)));
  if (cuda::compiled_generation() == 0) {
    throw Unusable(
        "numoe was built for other GPUs than the {}; build it with -DCMAKE_CUDA_ARCHITECTURES={}{}",
        card.name, card.major, card.minor);
  }
  size_t free_bytes = 0;
  size_t all_bytes = 0;
  require_success(cudaMemGetInfo(&free_bytes, &all_bytes));
  const auto attribute = [&](cudaDeviceAttr which) {
    return static_cast<double>(cuda::attribute_of(static_cast<int>(number), which));
  };
  // Clocks are in kHz, and memory moves two words in a cycle.
  return {
      card.name,
      free_bytes,
      {.bytes = 2e3 * attribute(cudaDevAttrMemoryClockRate) * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8,
       .cycles = 1e3 * attribute(cudaDevAttrClockRate) * attribute(cudaDevAttrMultiProcessorCount)}};
}

}  // namespace numoe::backend
