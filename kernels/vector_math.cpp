#include "kernels/vector_math.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace numoe::kernels {
namespace {

// Separate sums, because the compiler may not reorder the additions of a single one into a vector.
float sum_of_squares(std::span<const float> values) {
  constexpr size_t kSums = 32;
  std::array<float, kSums> sums{};
  size_t done = 0;
  for (; done + kSums <= values.size(); done += kSums) {
    for (size_t i = 0; i < kSums; ++i) sums[i] += values[done + i] * values[done + i];
  }
  for (size_t i = 0; done + i < values.size(); ++i) sums[i] += values[done + i] * values[done + i];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

void rotate(float& a, float& b, Rotation by) {
  const float new_a = a * by.cos - b * by.sin;
  b = a * by.sin + b * by.cos;
  a = new_a;
}

}  // namespace

void rms_norm(const float* x, std::span<const float> weight, float epsilon, float* out) noexcept {
  const float mean_square = sum_of_squares({x, weight.size()}) / static_cast<float>(weight.size());
  // An overflowed sum must show as NaN; dividing by it would hide it as a row of zeros.
  const float factor = std::isinf(mean_square) ? NAN : 1.0F / std::sqrt(mean_square + epsilon);
  for (size_t i = 0; i < weight.size(); ++i) out[i] = x[i] * factor * weight[i];
}

void add_scaled(std::span<float> sum, const float* addend, float factor) noexcept {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * addend[i];
}

void scale(std::span<float> values, float factor) noexcept {
  for (float& value : values) value *= factor;
}

void softmax(std::span<float> values) noexcept {
  const float largest = *std::max_element(values.begin(), values.end());
  for (float& value : values) value = exponential(value - largest);
  scale(values, 1.0F / std::accumulate(values.begin(), values.end(), 0.0F));
}

bool all_finite(std::span<const float> values) noexcept {
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(value) & 0x7FFFFFFF);
  return largest < 0x7F800000;
}

void rotate_pairs(float* head, std::span<const Rotation> rotations, RopePairing pairing) noexcept {
  const size_t pairs = rotations.size();
  if (pairing == RopePairing::kAdjacent) {
    for (size_t i = 0; i < pairs; ++i) rotate(head[2 * i], head[2 * i + 1], rotations[i]);
  } else {
    for (size_t i = 0; i < pairs; ++i) rotate(head[i], head[i + pairs], rotations[i]);
  }
}

}  // namespace numoe::kernels
