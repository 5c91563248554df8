#pragma once

#include "kernels/formats/stored_type.h"

namespace numoe::gguf {

using TensorType = kernels::StoredType;

/// Null if the id is unknown. Knowing a type does not mean that we have kernels for it.
const TensorType* find_tensor_type(uint32_t id);

}  // namespace numoe::gguf
