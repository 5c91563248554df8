#pragma once

#include <vector>

#include "kernels/dispatch/instruction_sets.h"

/// The sets of kernels/avx512/, compiled for any CPU with AVX2.
namespace numoe::kernels::emulated_avx512 {

KernelSet kernels();
KernelSet kernels_with_bf16();
KernelSet kernels_with_amx();

}  // namespace numoe::kernels::emulated_avx512

namespace numoe::testing {

/// The portable set comes first.
inline std::vector<kernels::InstructionSet> sets_to_test() {
  using namespace kernels;
  std::vector sets(supported_instruction_sets().rbegin(), supported_instruction_sets().rend());
#ifdef __x86_64__
  if (sets.size() > 1) {
    sets.push_back({"emulated avx512", emulated_avx512::kernels()});
    sets.push_back({"emulated amx", emulated_avx512::kernels_with_amx()});
    sets.push_back({"emulated avx512-bf16", emulated_avx512::kernels_with_bf16()});
  }
#endif
  return sets;
}

}  // namespace numoe::testing
