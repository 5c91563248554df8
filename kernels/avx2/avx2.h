#pragma once

#include "kernels/matmul_kernel.h"

namespace numoe::kernels {
struct KernelSet;
}

namespace numoe::kernels::avx2 {

/// Needs AVX2, FMA and F16C. Gives the portable set's bits, but for attention in fixed point.
KernelSet kernels();

std::span<const MatmulKernel> matmuls();

}  // namespace numoe::kernels::avx2
