#pragma once

#include <bit>

#include "gpu/cuda/intrinsics.h"
#include "kernels/formats/cached_row.h"
#include "kernels/kernel_set.h"

namespace numoe::gpu {

/// Calls `use` with a function that gives two neighbouring values of a cached row, from an even index on.
template <typename Use>
__device__ void with_reader(kernels::CacheFormat format, const Use& use) {
  switch (format) {
    case kernels::CacheFormat::kF32:
      return use([](const std::byte* row, size_t index) { return load<float2>(row + 4 * index); });
    case kernels::CacheFormat::kF16:
      return use([](const std::byte* row, size_t index) {
        const auto bits = load<uint32_t>(row + 2 * index);
        return float2{half_to_float(static_cast<uint16_t>(bits)),
                      half_to_float(static_cast<uint16_t>(bits >> 16))};
      });
    case kernels::CacheFormat::kBf16:
      return use([](const std::byte* row, size_t index) {
        const auto bits = load<uint32_t>(row + 2 * index);
        return float2{std::bit_cast<float>(bits << 16), std::bit_cast<float>(bits & 0xFFFF0000U)};
      });
    case kernels::CacheFormat::kQ8:
      return use([](const std::byte* row, size_t index) {
        const auto& block =
            reinterpret_cast<const kernels::Q8Block*>(row)[index / kernels::kCachedBlockValues];
        const int8_t* codes = &block.codes[index % kernels::kCachedBlockValues];
        const float scale = half_to_float(block.scale.bits);
        return float2{scale * static_cast<float>(codes[0]), scale * static_cast<float>(codes[1])};
      });
  }
}

}  // namespace numoe::gpu
