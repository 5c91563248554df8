#include "kernels/avx512/avx512.h"

#include "kernels/avx512/isa.h"
#include "kernels/simd/set.h"

namespace numoe::kernels::avx512 {

KernelSet kernels() { return simd::make_set<Isa>(matmuls()); }
KernelSet kernels_with_amx() { return simd::make_set<Isa>(matmuls_with_amx()); }

}  // namespace numoe::kernels::avx512
