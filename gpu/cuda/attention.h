#pragma once

#include "gpu/cuda/places.h"
#include "gpu/cuda/runtime.h"

namespace numoe::gpu {

/// `places` are those of the runs' tokens, in the GPU's memory. `work` holds partial results, for as many
/// tokens at a time as it has room for.
void launch_attention(const Queue& queue, const Attention& attention, std::span<const Run> runs,
                      const Place* places, std::span<std::byte> work);

}  // namespace numoe::gpu
