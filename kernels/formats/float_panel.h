#pragma once

// A panel of floating-point weights is transposed: for each depth index, one element of each row. BF16 keeps
// neighbours together in pairs, which a shift and a mask widen, and which AVX-512 multiplies as they are.

#include <type_traits>

#include "kernels/half.h"
#include "kernels/matmul_kernel.h"

namespace numoe::kernels {

template <typename Element>
inline constexpr size_t kElementsTogether = std::is_same_v<Element, Bf16> ? 2 : 1;

/// Counted in elements.
template <typename Element>
constexpr size_t place_in_panel(size_t row, size_t index) {
  constexpr size_t kTogether = kElementsTogether<Element>;
  return (index / kTogether * kPanelRows + row) * kTogether + index % kTogether;
}

template <typename Element>
float weight_in_panel(const std::byte* panel, size_t row, size_t index) {
  return to_float(reinterpret_cast<const Element*>(panel)[place_in_panel<Element>(row, index)]);
}

}  // namespace numoe::kernels
