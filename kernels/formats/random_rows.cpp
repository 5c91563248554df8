#include "kernels/formats/random_rows.h"

#include <cmath>
#include <cstring>

#include "kernels/vector_math.h"

namespace numoe::kernels {
namespace {

/// Of the first rows, which are enough to tell.
float measure_deviation(const WeightFormat& format, std::span<const std::byte> stored, size_t depth) {
  constexpr size_t kSampleWeights = 16384;
  std::vector<float> values(depth);
  double squares = 0;
  size_t count = 0;
  for (; !stored.empty() && count < kSampleWeights;
       stored = stored.subspan(format.row_bytes(depth)), count += depth) {
    format.decode_row(stored.data(), values);
    squares += dot(values, values.data());
  }
  return static_cast<float>(std::sqrt(squares / static_cast<double>(count)));
}

}  // namespace

std::vector<std::byte> random_rows(const WeightFormat& format, size_t rows, size_t depth, float deviation,
                                   std::mt19937_64& random) {
  const size_t row_bytes = format.row_bytes(depth);
  std::vector<std::byte> stored(rows * row_bytes);
  if (format.quantize_row != nullptr) {
    std::vector<float> values(depth);
    const float half_width = std::sqrt(3.0F) * deviation;
    for (size_t row = 0; row < rows; ++row) {
      for (float& value : values) value = half_width * (static_cast<float>(random() >> 40) * 0x1p-23F - 1);
      format.quantize_row(values, &stored[row * row_bytes]);
    }
    return stored;
  }
  for (size_t at = 0; at < stored.size(); at += sizeof(uint64_t)) {
    const uint64_t bits = random();
    std::memcpy(&stored[at], &bits, std::min(sizeof(bits), stored.size() - at));
  }
  const auto set_scales = [&](float scale) {
    for (size_t row = 0; row < rows; ++row)
      format.set_scales(&stored[row * row_bytes], depth, row % 2 == 0 ? scale : -scale);
  };
  set_scales(1);
  set_scales(deviation / measure_deviation(format, stored, depth));
  return stored;
}

}  // namespace numoe::kernels
