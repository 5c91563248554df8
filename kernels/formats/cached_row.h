#pragma once

// A cache holds a row for each position, in the form in which a GGUF file stores a row of that type. So
// kernels can read positions in any order, and a saved cache depends on no kernel's layout.

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/half.h"

namespace numoe::kernels {

/// A cached row is padded with zeros to whole blocks of this many values.
inline constexpr size_t kCachedBlockValues = 32;

template <typename Element>
struct FloatBlock {
  std::array<Element, kCachedBlockValues> values;

  [[nodiscard]] float value(size_t index) const { return to_float(values[index]); }
};

struct Q8Block {
  F16 scale;
  std::array<int8_t, kCachedBlockValues> codes;

  [[nodiscard]] float value(size_t index) const { return to_float(scale) * static_cast<float>(codes[index]); }
};

template <typename Block>
const Block* blocks_of(const std::byte* row) {
  return reinterpret_cast<const Block*>(row);
}

}  // namespace numoe::kernels
