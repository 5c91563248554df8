#pragma once

#include <string_view>

#include "kernels/kernel_set.h"

namespace numoe::kernels {

struct InstructionSet {
  std::string_view name;
  KernelSet kernels;
  bool is_exact = true;  ///< Its matrix products have the bits of the portable set.
};

/// Those that this CPU runs, the best first. The last is always "portable".
std::span<const InstructionSet> supported_instruction_sets();

}  // namespace numoe::kernels
