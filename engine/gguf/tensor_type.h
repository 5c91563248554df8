#pragma once

#include <cstdint>
#include <string_view>

namespace numoe::gguf {

/// How a GGUF file encodes a row of a tensor. Knowing a type does not mean that we have kernels for it.
struct TensorType {
  uint32_t id;
  std::string_view name;
  uint32_t block_values;
  uint32_t block_bytes;
  uint32_t row_prefix_bytes = 0;

  [[nodiscard]] uint64_t row_bytes(uint64_t values) const {
    return row_prefix_bytes + values / block_values * block_bytes;
  }
};

/// Null if the id is unknown.
const TensorType* find_tensor_type(uint32_t id);

/// Requires a known name, in capitals.
const TensorType& tensor_type(std::string_view name);

}  // namespace numoe::gguf
