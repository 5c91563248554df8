#pragma once

#include "kernels/kernel_set.h"

namespace numoe::kernels::avx2 {

/// Needs AVX2, FMA and F16C. Gives the same bits as the portable set.
KernelSet kernels();

std::span<const MatmulKernel> matmuls();
extern const std::array<CacheKernels, kCacheFormatCount> kCacheKernels;

void apply_delta_rule(const DeltaStep& job) noexcept;
void activate(Activation activation, std::span<float> values, const float* factors) noexcept;
SoftmaxPart exponentiate_scores(float* scores, Range visible, float scale) noexcept;
void blend(std::span<float> sum, float sum_factor, const float* addend, float addend_factor) noexcept;

}  // namespace numoe::kernels::avx2
