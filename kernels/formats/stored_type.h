#pragma once

#include <cstdint>
#include <string_view>

namespace numoe::kernels {

/// How a GGUF file numbers, spells and sizes an encoding of rows.
struct StoredType {
  uint32_t id;
  std::string_view name;
  uint32_t block_values;
  uint32_t block_bytes;
  uint32_t row_prefix_bytes = 0;

  [[nodiscard]] uint64_t row_bytes(uint64_t values) const {
    return row_prefix_bytes + values / block_values * block_bytes;
  }
};

}  // namespace numoe::kernels
