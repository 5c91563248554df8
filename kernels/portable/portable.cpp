#include "kernels/portable/portable.h"

#include <algorithm>
#include <cmath>

#include "kernels/row_loops.h"
#include "kernels/scalar_math.h"

namespace numoe::kernels::portable {
namespace {

void activate(Activation activation, std::span<float> values, const float* factors) noexcept {
  with_activation(activation, exponential, [&](const auto& function) {
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = function(values[i]) * (factors != nullptr ? factors[i] : 1);
  });
}

void apply_glu(Glu glu, std::span<float> gates, const float* ups) noexcept {
  with_glu(glu, exponential, [&](const auto& function) {
    for (size_t i = 0; i < gates.size(); ++i) gates[i] = function(gates[i], ups[i]);
  });
}

SoftmaxPart exponentiate_scores(float* scores, Range visible, float scale) noexcept {
  float largest = -INFINITY;
  for (size_t i = visible.begin; i < visible.end; ++i) largest = std::max(largest, scores[i] * scale);
  // Summed as eight lanes that then fold in halves, which is the order that a vector unit finds cheap.
  std::array<float, 8> sums{};
  for (size_t i = 0; i < kBlockPositions; ++i) {
    scores[i] = visible.contains(i) ? exponential(scores[i] * scale - largest) : 0;
    sums[i % sums.size()] += scores[i];
  }
  for (size_t half = sums.size() / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  }
  return {largest, sums[0]};
}

void apply_delta_rule(const DeltaStep& step) noexcept {
  const auto row_decay = [&](size_t row) { return step.row_decays != nullptr ? step.row_decays[row] : 1; };
  for (size_t column = 0; column < step.values.size(); ++column) {
    float* state = step.state + column;
    float recalled = 0;
    for (size_t row = 0; row < step.key_size; ++row)
      recalled = std::fma(state[row * kDeltaColumns], step.key[row] * row_decay(row), recalled);
    const float delta = (step.values[column] - recalled * step.decay) * step.strength;
    float answer = 0;
    for (size_t row = 0; row < step.key_size; ++row, state += kDeltaColumns) {
      *state = std::fma(step.key[row], delta, *state * (step.decay * row_decay(row)));
      answer = std::fma(*state, step.query[row], answer);
    }
    step.values[column] = answer;
  }
}

uint32_t read_memory(std::span<const std::byte> bytes, size_t /*streams*/) noexcept {
  std::byte sum{};
  for (const std::byte byte : bytes) sum ^= byte;
  return static_cast<uint32_t>(sum);
}

}  // namespace

KernelSet kernels() {
  return {
      .matmuls = matmuls(),
      .caches = kCacheKernels,
      .rows = RowLoops<Portable>::kAll,
      .activate = activate,
      .apply_glu = apply_glu,
      .exponentiate_scores = exponentiate_scores,
      .apply_delta_rule = apply_delta_rule,
      .read_memory = read_memory,
  };
}

}  // namespace numoe::kernels::portable
