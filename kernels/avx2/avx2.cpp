#include "kernels/avx2/avx2.h"

namespace numoe::kernels::avx2 {

constinit const KernelSet kKernels{
    .matmuls = {{{multiply_f32, nullptr},
                 {multiply_f16, nullptr},
                 {multiply_bf16, nullptr},
                 {multiply_q8, &kQ8Encoder}}},
    .caches = kCacheKernels,
    .activate = activate,
    .exponentiate_scores = exponentiate_scores,
    .blend = blend,
    .apply_delta_rule = apply_delta_rule,
};

}  // namespace numoe::kernels::avx2
