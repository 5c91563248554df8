// A panel of floating-point weights is transposed: for each depth index, one element of each row.

#include <cstring>

#include "kernels/formats/weight_format.h"
#include "kernels/half.h"

namespace numoe::kernels {
namespace {

template <typename Element>
size_t panel_bytes(size_t depth) noexcept {
  return depth * kPanelRows * sizeof(Element);
}

template <typename Element>
void pack_row(const std::byte* stored, size_t depth, std::byte* panel, size_t row) noexcept {
  for (size_t i = 0; i < depth; ++i) {
    std::memcpy(panel + (i * kPanelRows + row) * sizeof(Element), stored + i * sizeof(Element),
                sizeof(Element));
  }
}

template <typename Element>
void unpack_row(const std::byte* panel, size_t row, std::span<float> values) noexcept {
  const auto* elements = reinterpret_cast<const Element*>(panel);
  for (size_t i = 0; i < values.size(); ++i) values[i] = to_float(elements[i * kPanelRows + row]);
}

template <typename Element>
void quantize_row(std::span<const float> values, std::byte* stored) noexcept {
  auto* elements = reinterpret_cast<Element*>(stored);
  for (size_t i = 0; i < values.size(); ++i) elements[i] = from_float<Element>(values[i]);
}

template <typename Element>
constexpr WeightFormat float_format(std::string_view name, Layout layout) {
  return {name, layout, panel_bytes<Element>, pack_row<Element>, unpack_row<Element>, quantize_row<Element>};
}

}  // namespace

constinit const WeightFormat kF32Format = float_format<float>("F32", Layout::kF32);
constinit const WeightFormat kF16Format = float_format<F16>("F16", Layout::kF16);
constinit const WeightFormat kBf16Format = float_format<Bf16>("BF16", Layout::kBf16);

}  // namespace numoe::kernels
