// How blocks read from and write to several residual streams.

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "backend/token_math.h"
#include "kernels/vector_math.h"

namespace numoe::backend {
namespace {

float inverse_rms_of(std::span<const float> values, float epsilon) {
  return kernels::inverse_rms(kernels::dot(values, values.data()) / static_cast<float>(values.size()),
                              epsilon);
}

}  // namespace

void CpuBackend::mix_streams(const StreamMix& mix) {
  const size_t count = mix.streams.width / mix.out.width;
  for_each_part(mix.out, count, [&](size_t token, Range columns) {
    const std::span<float> total = mix.out.columns(columns)[token];
    std::ranges::fill(total, 0.0F);
    for (size_t i = 0; i < count; ++i) {
      kernels_.rows.add_scaled(
          total, &mix.streams[token][i * mix.out.width + columns.begin],
          mix.weights.width != 0 ? mix.weights[token][i] : 1 / static_cast<float>(count));
    }
  });
}

void CpuBackend::update_streams(const StreamUpdate& update) {
  const size_t count = update.gains.width;
  const size_t mixed = update.mixes.width != 0 ? count : 0;
  for_each_part(update.branch, count * (mixed + 1), [&](size_t token, Range columns) {
    const auto stream = [&](size_t i) {
      return update.streams.columns(columns.shifted(i * update.branch.width))[token];
    };
    std::array<float, kMostStreams * kPartColumns> before;
    for (size_t i = 0; i < mixed; ++i) std::ranges::copy(stream(i), &before[i * kPartColumns]);
    for (size_t j = 0; j < count; ++j) {
      kernels_.rows.blend(stream(j), mixed != 0 ? update.mixes[token][j * count + j] : 1,
                          update.branch.row(token) + columns.begin,
                          update.gain_scale * update.gains[token][j]);
      for (size_t i = 0; i < mixed; ++i) {
        if (i != j)
          kernels_.rows.add_scaled(stream(j), &before[i * kPartColumns], update.mixes[token][i * count + j]);
      }
    }
  });
}

void CpuBackend::weigh_by_sinkhorn(const SinkhornWeights& rule) {
  threads_.for_each(rule.streams.count, rule.streams.width, [&](size_t token) {
    const float factor = inverse_rms_of(rule.streams[token], rule.norm_epsilon);
    const std::span<float> weights = rule.weights[token];
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = sinkhorn_weight(rule, token, i, factor);
    for (size_t phase = 0; weights.size() > rule.count && phase < 2 * rule.rounds; ++phase) {
      for (size_t line = 0; line < rule.count; ++line)
        balance_line(rule, &weights[2 * rule.count], phase, line);
    }
  });
}

void CpuBackend::weigh_by_softmax(const SoftmaxWeights& rule) {
  const size_t width = rule.streams.width / rule.weights.width;
  threads_.for_each(rule.streams.count, 2 * rule.streams.width, [&](size_t token) {
    for (size_t i = 0; i < rule.weights.width; ++i) {
      const std::span<const float> stream = rule.streams[token].subspan(i * width, width);
      rule.weights[token][i] = kernels::dot(stream, rule.query) * inverse_rms_of(stream, rule.norm_epsilon);
    }
    take_softmax(rule.weights[token]);
  });
}

void CpuBackend::gate_by_match(const MatchGate& gate) {
  const size_t width = gate.value.width;
  threads_.for_each(gate.keys.count, 2 * gate.keys.width, [&](size_t token) {
    for (size_t first = 0; first < gate.keys.width; first += width) {
      const std::span<float> key = gate.keys[token].subspan(first, width);
      const float match =
          kernels::dot(key, &gate.queries[token][first]) / std::sqrt(static_cast<float>(width));
      std::ranges::copy(gate.value[token], key.begin());
      kernels::scale(key, kernels::sigmoid(std::copysign(
                              std::sqrt(std::max(std::abs(match), MatchGate::kLeastMatch)), match)));
    }
  });
}

}  // namespace numoe::backend
