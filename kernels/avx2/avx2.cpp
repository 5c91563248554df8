#include "kernels/avx2/avx2.h"

#include "kernels/avx2/isa.h"
#include "kernels/simd/read_memory.h"

namespace numoe::kernels::avx2 {

KernelSet kernels() {
  return {
      .matmuls = matmuls(),
      .caches = kCacheKernels,
      .activate = activate,
      .exponentiate_scores = exponentiate_scores,
      .blend = blend,
      .apply_delta_rule = apply_delta_rule,
      .read_memory = simd::read_memory<Isa>,
  };
}

}  // namespace numoe::kernels::avx2
