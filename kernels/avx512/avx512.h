#pragma once

#include "kernels/matmul_kernel.h"

namespace numoe::kernels {
struct KernelSet;
}

namespace numoe::kernels::avx512 {

/// Needs AVX-512 BW and VNNI, and all that the AVX2 set does. Gives the bits of that set.
KernelSet kernels();

/// Also needs AVX-512 BF16, and differs only for BF16 weights, whose inputs it rounds to that type.
KernelSet kernels_with_bf16();

/// Also needs AMX-INT8, and the kernel's permission to use it. Gives the same bits.
KernelSet kernels_with_amx();

std::span<const MatmulKernel> matmuls();
std::span<const MatmulKernel> matmuls_with_amx();

}  // namespace numoe::kernels::avx512
