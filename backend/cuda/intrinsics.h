#pragma once

// What kernels need beyond standard CUDA C++. The tests' emulated GPU has its own versions.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#include <cuda_fp16.h>

namespace numoe::backend::cuda {

__device__ inline void prefetch(const void* line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

__device__ inline float half_to_float(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

/// Every kernel calls it before it touches anything that a kernel writes; see Queue.
__device__ inline void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// A warp adds the dot products of 16 rows with 8 columns, of 16 signed bytes each. Lane 4g + q gives quad q
/// of rows g and g + 8 and of column g. It gets row g, then row g + 8, each with columns 2q and 2q + 1.
__device__ inline void multiply_bytes(uint32_t upper, uint32_t lower, uint32_t column, int (&sums)[4]) {
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(upper), "r"(lower), "r"(column));
}

/// Each rounded to the nearest f16.
__device__ inline uint32_t pack_halves(float low, float high) {
  uint32_t both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

/// As multiply_bytes, for 16 f16 values each. Lane 4g + q gives pair q of rows g and g + 8, then pair q + 4
/// of both, and those two pairs of column g. The order of the additions is the hardware's, and the same for
/// every row and column.
__device__ inline void multiply_halves(uint4 rows, uint2 column, float (&sums)[4]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(column.x), "r"(column.y));
}

}  // namespace numoe::backend::cuda
#endif

namespace numoe::backend::cuda {

inline constexpr unsigned kWarp = 32;

/// The value of the lane whose number differs in these bits. The whole warp calls it.
template <typename Number>
__device__ Number from_partner(Number value, int bits) {
  return __shfl_xor_sync(0xFFFFFFFFU, value, bits);
}

/// Some `threads` share the work, each with a different `first_line` below that.
__device__ inline void prefetch_lines(const void* start, size_t bytes, unsigned first_line,
                                      unsigned threads) {
  constexpr unsigned kLineBytes = 128;
  for (unsigned at = first_line * kLineBytes; at < bytes; at += threads * kLineBytes)
    prefetch(static_cast<const std::byte*>(start) + at);
}

template <typename Number>
__device__ Number load(const std::byte* at) {
  return *reinterpret_cast<const Number*>(at);
}

}  // namespace numoe::backend::cuda
