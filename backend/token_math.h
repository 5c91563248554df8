#pragma once

// The arithmetic on a few numbers of a token that the CPUs and a GPU share.

#include <algorithm>
#include <span>

#include "backend/stream_operations.h"

namespace numoe::backend {

constexpr float activated(kernels::Activation activation, float value) {
  kernels::with_activation(
      activation, [](float x) { return kernels::exponential(x); },
      [&](const auto& function) { value = function(value); });
  return value;
}

constexpr void take_softmax(std::span<float> values) {
  float largest = values[0];
  for (const float value : values) largest = std::max(largest, value);
  float total = 0;
  for (float& value : values) total += value = kernels::exponential(value - largest);
  for (float& value : values) value /= total;
}

/// Weight `index` of a token, before any balancing. `factor` is that of the streams' norm.
constexpr float sinkhorn_weight(const SinkhornWeights& rule, size_t token, size_t index, float factor) {
  float total = 0;
  for (size_t at = index; at < rule.projections.width; at += rule.weights.width)
    total += rule.projections.row(token)[at];
  const size_t kind = std::min<size_t>(index / rule.count, 2);
  const float weight = total * factor * rule.scales[kind] + rule.biases[index];
  return kind == 2 ? weight : kernels::sigmoid(weight) + (kind == 0 ? rule.epsilon : 0);
}

/// Sinkhorn's rounds have two phases each: for the rows of the square of mixes, and then for its columns.
/// This does one `line` of a phase.
constexpr void balance_line(const SinkhornWeights& rule, float* mixes, size_t phase, size_t line) {
  const size_t step = phase % 2 == 0 ? 1 : rule.count;
  float* first = mixes + (phase % 2 == 0 ? line * rule.count : line);
  if (phase == 0) {
    take_softmax({first, rule.count});
    for (size_t i = 0; i < rule.count; ++i) first[i] += rule.epsilon;
    return;
  }
  float total = 0;
  for (size_t i = 0; i < rule.count; ++i) total += first[i * step];
  for (size_t i = 0; i < rule.count; ++i) first[i * step] /= total + rule.epsilon;
}

}  // namespace numoe::backend
