#pragma once

#include "kernels/formats/weight_format.h"
#include "launch/convert/checkpoint.h"
#include "launch/convert/safetensors.h"

namespace numoe::launch {

/// Adds a checkpoint's tensors under their GGUF names. Each must have a place, or the file would run wrongly.
void convert_tensors(std::map<std::string, SafeTensor> tensors, const Architecture& architecture,
                     const kernels::WeightFormat& matrix_format, gguf::Writer& writer);

}  // namespace numoe::launch
