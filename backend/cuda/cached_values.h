#pragma once

#include <bit>

#include "backend/cuda/intrinsics.h"
#include "kernels/formats/cached_row.h"
#include "kernels/kernel_set.h"

namespace numoe::backend::cuda {

struct alignas(16) FourFloats : std::array<float, 4> {};

template <typename Widen>
__device__ FourFloats widen_four(const std::byte* at, const Widen& widen) {
  const auto bits = load<uint2>(at);
  return {{widen(bits.x & 0xFFFFU), widen(bits.x >> 16), widen(bits.y & 0xFFFFU), widen(bits.y >> 16)}};
}

/// The codes of a q8_0 row from a multiple of four on, with their scale.
struct CachedCodes {
  __device__ CachedCodes(const std::byte* row, size_t index) {
    const std::byte* block = row + index / kernels::kCachedBlockValues * sizeof(kernels::Q8Block);
    const std::byte* at = block + offsetof(kernels::Q8Block, codes) + index % kernels::kCachedBlockValues;
    codes = load<uint16_t>(at) | uint32_t{load<uint16_t>(at + 2)} << 16;
    scale = half_to_float(load<uint16_t>(block));
  }
  [[nodiscard]] __device__ FourFloats values(float factor = 1) const {
    const auto value = [&](unsigned i) {
      return scale * factor * static_cast<float>(static_cast<int8_t>(codes >> 8 * i));
    };
    return {{value(0), value(1), value(2), value(3)}};
  }

  uint32_t codes;
  float scale;
};

/// Calls `use` with a function that gives four neighbouring values of a cached row, from a multiple of four
/// on.
template <typename Use>
__device__ void with_reader(kernels::CacheFormat format, const Use& use) {
  switch (format) {
    case kernels::CacheFormat::kF32:
      return use([](const std::byte* row, size_t index) { return load<FourFloats>(row + 4 * index); });
    case kernels::CacheFormat::kF16:
      return use([](const std::byte* row, size_t index) {
        return widen_four(row + 2 * index,
                          [](uint32_t bits) { return half_to_float(static_cast<uint16_t>(bits)); });
      });
    case kernels::CacheFormat::kBf16:
      return use([](const std::byte* row, size_t index) {
        return widen_four(row + 2 * index, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
      });
    case kernels::CacheFormat::kQ8:
      return use([](const std::byte* row, size_t index) { return CachedCodes(row, index).values(); });
  }
}

/// Whether the tensor cores take such rows. The range of the others is beyond f16's.
constexpr bool reads_as_halves(kernels::CacheFormat format) {
  return format == kernels::CacheFormat::kF16 || format == kernels::CacheFormat::kQ8;
}

/// What a row's halves must be multiplied with. Without it, q8_0's largest values would overflow.
constexpr float unit_of_halves(kernels::CacheFormat format) {
  return format == kernels::CacheFormat::kQ8 ? 128 : 1;
}

/// As with_reader, for eight values in f16, from a multiple of eight on.
template <typename Use>
__device__ void with_half_reader(kernels::CacheFormat format, const Use& use) {
  if (format == kernels::CacheFormat::kF16)
    return use([](const std::byte* row, size_t index) { return load<uint4>(row + 2 * index); });
  use([](const std::byte* row, size_t index) {
    constexpr float kFactor = 1 / unit_of_halves(kernels::CacheFormat::kQ8);
    const FourFloats low = CachedCodes(row, index).values(kFactor);
    const FourFloats high = CachedCodes(row, index + 4).values(kFactor);
    return uint4{pack_halves(low[0], low[1]), pack_halves(low[2], low[3]), pack_halves(high[0], high[1]),
                 pack_halves(high[2], high[3])};
  });
}

}  // namespace numoe::backend::cuda
