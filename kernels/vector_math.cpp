#include "kernels/vector_math.h"

#include <algorithm>
#include <cmath>

#include "kernels/row_loops.h"

namespace numoe::kernels {

float dot(std::span<const float> a, const float* b) noexcept {
  return sum_of_terms(a.size(), [&](size_t i) { return a[i] * b[i]; });
}

float sum(std::span<const float> values) noexcept {
  return sum_of_terms(values.size(), [&](size_t i) { return values[i]; });
}

float largest(std::span<const float> values) noexcept {
  int32_t rank = INT32_MIN;
  for (const float value : values) rank = std::max(rank, rank_of(value));
  return std::bit_cast<float>(rank_of(std::bit_cast<float>(rank)));
}

float largest_magnitude(std::span<const float> values) noexcept {
  int32_t bits = 0;
  for (const float value : values) bits = std::max(bits, std::bit_cast<int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(bits);
}

bool all_finite(std::span<const float> values) noexcept {
  // Only an exponent of all ones carries into the sign bit.
  uint32_t carries = 0;
  for (const float value : values) carries |= (std::bit_cast<uint32_t>(value) & 0x7F80'0000U) + 0x0080'0000U;
  return carries >> 31 == 0;
}

float inverse_rms(float mean_square, float epsilon) noexcept {
  return std::isinf(mean_square) ? NAN : 1 / std::sqrt(mean_square + epsilon);
}

void multiply(std::span<float> out, const float* a, const float* b) noexcept {
  for (size_t i = 0; i < out.size(); ++i) out[i] = a[i] * b[i];
}

void scale(std::span<float> values, float factor) noexcept {
  for (float& value : values) value *= factor;
}

void shift(std::span<float> values, float offset) noexcept {
  for (float& value : values) value += offset;
}

}  // namespace numoe::kernels
