#include "kernels/formats/q8.h"

#include <cmath>
#include <cstring>

#include "kernels/formats/weight_format.h"
#include "kernels/vector_math.h"

namespace numoe::kernels {
namespace {

size_t panel_bytes(size_t depth) noexcept { return depth / kQ8BlockValues * sizeof(Q8PanelBlock); }

void pack_row(const std::byte* stored, size_t depth, std::byte* panel, size_t row) noexcept {
  auto* packed = reinterpret_cast<Q8PanelBlock*>(panel);
  for (size_t block = 0; block < depth / kQ8BlockValues; ++block, stored += sizeof(Q8StoredBlock)) {
    std::memcpy(&packed[block].scales[row], stored, sizeof(F16));
    for (size_t quad = 0; quad < kQ8Quads; ++quad) {
      uint32_t codes = 0;
      std::memcpy(&codes, stored + sizeof(F16) + quad * sizeof(codes), sizeof(codes));
      codes ^= 0x01010101U * kQ8CodeOffset;
      std::memcpy(packed[block].codes[quad][row].data(), &codes, sizeof(codes));
    }
  }
}

void unpack_row(const std::byte* panel, size_t row, std::span<float> values) noexcept {
  const auto* block = reinterpret_cast<const Q8PanelBlock*>(panel);
  for (size_t first = 0; first < values.size(); first += kQ8BlockValues, ++block) {
    const float scale = to_float(block->scales[row]);
    for (size_t i = 0; i < kQ8BlockValues; ++i)
      values[first + i] = scale * static_cast<float>(block->value(row, i));
  }
}

void quantize_row(std::span<const float> values, std::byte* stored) noexcept {
  auto* block = reinterpret_cast<Q8StoredBlock*>(stored);
  for (; !values.empty(); values = values.subspan(kQ8BlockValues), ++block) {
    const float scale = largest_magnitude(values.first(kQ8BlockValues)) / 127;
    const float inverse = scale > 1e-30F ? 1 / scale : 0;
    *block = {from_float<F16>(scale), {}};
    if (!std::isfinite(scale)) continue;
    for (size_t i = 0; i < kQ8BlockValues; ++i) {
      // Halves round away from zero, as in other GGUF writers. The double makes the addition exact.
      const double scaled = values[i] * inverse;
      block->codes[i] = static_cast<int8_t>(scaled + std::copysign(0.5, scaled));
    }
  }
}

}  // namespace

constinit const WeightFormat kQ8Format{"Q8_0", Layout::kQ8, panel_bytes, pack_row, unpack_row, quantize_row};

}  // namespace numoe::kernels
