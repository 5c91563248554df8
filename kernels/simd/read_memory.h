#pragma once

#include "kernels/simd/matmul.h"

namespace numoe::kernels::simd {

template <typename Isa>
uint32_t read_memory(std::span<const std::byte> bytes, size_t streams) noexcept {
  using Ints = typename Isa::Ints;
  constexpr size_t kStepBytes = 512;
  const size_t stream_bytes = bytes.size() / streams / kStepBytes * kStepBytes;
  Ints sum{};
  for (size_t offset = 0; offset < stream_bytes; offset += kStepBytes) {
    for (size_t stream = 0; stream < streams; ++stream) {
      const std::byte* step = &bytes[stream * stream_bytes + offset];
      prefetch_after<kStepBytes>(step);
      unrolled<kStepBytes / sizeof(Ints)>(
          [&](size_t index) { sum ^= Isa::load(step + index * sizeof(Ints)); });
    }
  }
  uint32_t all = 0;
  for (size_t lane = 0; lane < Isa::kLanes; ++lane) all ^= sum[lane];
  return all;
}

}  // namespace numoe::kernels::simd
