#pragma once

// A cache holds a row for each position, in the form in which a GGUF file stores a row of that type. So
// kernels can read positions in any order, and a saved cache depends on no kernel's layout.

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "kernels/half.h"
#include "kernels/scalar_math.h"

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

  /// `exact_scale` is the block's largest magnitude / 127. If it is not finite, it alone makes the values so.
  static constexpr int8_t code_of(float value, float exact_scale) {
    if (!(exact_scale > kNegligible && exact_scale <= std::numeric_limits<float>::max())) return 0;
    // Halves round away from zero, as in other GGUF writers. The double makes the addition exact.
    const double scaled = value * (1 / exact_scale);
    return static_cast<int8_t>(scaled + (scaled < 0 ? -0.5 : 0.5));
  }
};

/// An array of `make.operator()<Block>()`, in the order of CacheFormat.
template <typename Make>
constexpr auto for_cache_formats(const Make& make) {
  return std::array{make.template operator()<FloatBlock<float>>(),
                    make.template operator()<FloatBlock<F16>>(), make.template operator()<FloatBlock<Bf16>>(),
                    make.template operator()<Q8Block>()};
}

template <typename Block>
const Block* blocks_of(const std::byte* row) {
  return reinterpret_cast<const Block*>(row);
}

}  // namespace numoe::kernels
