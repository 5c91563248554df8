#pragma once

#include "kernels/kernel_set.h"

namespace numoe::kernels {

/// Times both on an expert's share of a prompt in Q8_0, whose short blocks suit AMX least. Takes a few
/// milliseconds.
bool prefills_faster(const KernelSet& candidate, const KernelSet& other);

}  // namespace numoe::kernels
