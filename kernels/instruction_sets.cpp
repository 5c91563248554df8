#include "kernels/instruction_sets.h"

#include "kernels/avx2/avx2.h"
#include "kernels/portable/portable.h"

namespace numoe::kernels {

std::vector<InstructionSet> supported_instruction_sets() {
  std::vector<InstructionSet> sets;
#ifdef __x86_64__
  // Every CPU with AVX2 and FMA also has F16C.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    sets.push_back({"avx2", &avx2::kKernels});
#endif
  sets.push_back({"portable", &portable::kKernels});
  return sets;
}

}  // namespace numoe::kernels
