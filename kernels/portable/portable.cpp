#include "kernels/portable/portable.h"

#include <algorithm>
#include <cmath>

#include "kernels/formats/q8.h"
#include "kernels/scalar_math.h"

namespace numoe::kernels::portable {
namespace {

using PanelSums = std::array<float, kPanelRows>;

struct Q8InputBlock {
  float scale;
  std::array<int8_t, kQ8BlockValues> codes;
};

void encode_q8(std::span<const float> values, std::byte* blocks) noexcept {
  auto* block = reinterpret_cast<Q8InputBlock*>(blocks);
  for (; !values.empty(); values = values.subspan(kQ8BlockValues), ++block) {
    int32_t largest = 0;
    for (size_t i = 0; i < kQ8BlockValues; ++i)
      largest = std::max(largest, std::bit_cast<int32_t>(std::abs(values[i])));
    const auto rounding = Q8Rounding::for_largest(largest);
    block->scale = rounding.scale;
    for (size_t i = 0; i < kQ8BlockValues; ++i)
      block->codes[i] = static_cast<int8_t>(std::lrint(values[i] * rounding.inverse));
  }
}

PanelSums dot_q8(const std::byte* panel, const std::byte* input, size_t depth) {
  const auto* weights = reinterpret_cast<const Q8PanelBlock*>(panel);
  const auto* values = reinterpret_cast<const Q8InputBlock*>(input);
  PanelSums sums{};
  for (size_t block = 0; block < depth / kQ8BlockValues; ++block) {
    for (size_t row = 0; row < kPanelRows; ++row) {
      int dot = 0;
      for (size_t i = 0; i < kQ8BlockValues; ++i)
        dot += weights[block].value(row, i) * values[block].codes[i];
      const float scale = to_float(weights[block].scales[row]) * values[block].scale;
      sums[row] = std::fma(static_cast<float>(dot), scale, sums[row]);
    }
  }
  return sums;
}

template <typename Element>
PanelSums dot_floats(const std::byte* panel, const std::byte* input, size_t depth) {
  const auto* weights = reinterpret_cast<const Element*>(panel);
  const auto* values = reinterpret_cast<const float*>(input);
  PanelSums sums{};
  for (size_t i = 0; i < depth; ++i) {
    for (size_t row = 0; row < kPanelRows; ++row) {
      sums[row] = std::fma(to_float(weights[i * kPanelRows + row]), values[i], sums[row]);
    }
  }
  return sums;
}

template <auto dot>
void multiply(const Matmul& job) noexcept {
  for (size_t row = 0; row < job.rows; row += kPanelRows) {
    for (size_t input = 0; input < job.inputs.size(); ++input) {
      const PanelSums sums =
          dot(job.panels + row / kPanelRows * job.panel_stride, job.inputs[input], job.depth);
      std::copy_n(sums.begin(), std::min(kPanelRows, job.rows - row), job.out + input * job.out_stride + row);
    }
  }
}

void activate(Activation activation, std::span<float> values, const float* factors) noexcept {
  with_activation(activation, exponential, [&](const auto& function) {
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = function(values[i]) * (factors != nullptr ? factors[i] : 1);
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

void blend(std::span<float> sum, float sum_factor, const float* addend, float addend_factor) noexcept {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] = sum_factor * sum[i] + addend_factor * addend[i];
}

void apply_delta_rule(const DeltaStep& step) noexcept {
  for (size_t column = 0; column < step.values.size(); ++column) {
    float* state = step.state + column;
    float recalled = 0;
    for (size_t row = 0; row < step.key_size; ++row)
      recalled = std::fma(state[row * kDeltaColumns], step.key[row], recalled);
    const float delta = (step.values[column] - recalled * step.decay) * step.strength;
    float answer = 0;
    for (size_t row = 0; row < step.key_size; ++row, state += kDeltaColumns) {
      *state = std::fma(step.key[row], delta, *state * step.decay);
      answer = std::fma(*state, step.query[row], answer);
    }
    step.values[column] = answer;
  }
}

constexpr Encoder kQ8Encoder{kQ8BlockValues, sizeof(Q8InputBlock), encode_q8};

}  // namespace

constinit const KernelSet kKernels{
    .matmuls = {{{multiply<dot_floats<float>>, nullptr},
                 {multiply<dot_floats<F16>>, nullptr},
                 {multiply<dot_floats<Bf16>>, nullptr},
                 {multiply<dot_q8>, &kQ8Encoder}}},
    .caches = kCacheKernels,
    .activate = activate,
    .exponentiate_scores = exponentiate_scores,
    .blend = blend,
    .apply_delta_rule = apply_delta_rule,
};

}  // namespace numoe::kernels::portable
