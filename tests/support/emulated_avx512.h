#pragma once

#include "kernels/kernel_set.h"

/// The sets of kernels/avx512/, compiled for any CPU with AVX2.
namespace numoe::kernels::emulated_avx512 {

KernelSet kernels();
KernelSet kernels_with_bf16();

}  // namespace numoe::kernels::emulated_avx512
