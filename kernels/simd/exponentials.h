#pragma once

// Activations and the softmax, for any vector width.

#include <cmath>

#include "kernels/kernel_set.h"
#include "kernels/simd/eights.h"

namespace numoe::kernels::simd {

/// As `exponential`, in each lane.
template <typename Isa>
[[gnu::always_inline]] inline typename Isa::Floats exponentials(typename Isa::Floats x) {
  using namespace exp_terms;
  using Floats = typename Isa::Floats;
  const auto vanishes = x < kLowest;
  const Floats highest = Isa::broadcast(kHighest);
  x = vanishes ? Floats{} : x;
  x = highest < x ? highest : x;
  const Floats shifted = x * kLog2OfE + kRounder;
  const Floats twos = shifted - kRounder;
  const Floats rest = x - twos * kLn2High - twos * kLn2Low;
  Floats series = Isa::broadcast(kTaylor[0]);
  for (size_t term = 1; term < kTaylor.size(); ++term) series = series * rest + kTaylor[term];
  const auto power = reinterpret_cast<Floats>((reinterpret_cast<typename Isa::Ints>(shifted) + 127U) << 23);
  return vanishes ? Floats{} : series * power;
}

template <typename Isa>
[[gnu::flatten]] void activate(Activation activation, std::span<float> values,
                               const float* factors) noexcept {
  const auto exp = [](typename Isa::Floats x) { return exponentials<Isa>(x); };
  with_activation(activation, exp, [&](const auto& function) {
    for (size_t i = 0; i < values.size(); i += Isa::kLanes) {
      const auto results = function(Isa::load_below(values.data(), i, values.size()));
      Isa::store_below(values.data(), i, values.size(),
                       factors != nullptr ? results * Isa::load_below(factors, i, values.size()) : results);
    }
  });
}

template <typename Isa>
[[gnu::flatten]] void apply_glu(Glu glu, std::span<float> gates, const float* ups) noexcept {
  const auto exp = [](typename Isa::Floats x) { return exponentials<Isa>(x); };
  with_glu(glu, exp, [&](const auto& function) {
    for (size_t i = 0; i < gates.size(); i += Isa::kLanes) {
      Isa::store_below(
          gates.data(), i, gates.size(),
          function(Isa::load_below(gates.data(), i, gates.size()), Isa::load_below(ups, i, gates.size())));
    }
  });
}

template <typename Isa>
[[gnu::flatten]] SoftmaxPart exponentiate_scores(float* scores, Range visible, float scale) noexcept {
  using Floats = typename Isa::Floats;
  constexpr size_t kVectors = kBlockPositions / Isa::kLanes;
  const auto larger = [](auto a, auto b) { return a > b ? a : b; };
  const Floats hidden = Isa::broadcast(-INFINITY);

  Floats scaled[kVectors];
  unrolled<kVectors>([&](size_t i) { scaled[i] = Isa::floats(scores + i * Isa::kLanes) * scale; });
  if (visible.size() != kBlockPositions) {
    typename Isa::Ints places{};
    unrolled<Isa::kLanes>([&](size_t lane) { places[lane] = static_cast<uint32_t>(lane); });
    unrolled<kVectors>([&](size_t i) {
      // Places before the first wrap around.
      const auto distances = places + static_cast<uint32_t>(i * Isa::kLanes - visible.begin);
      scaled[i] = distances < static_cast<uint32_t>(visible.size()) ? scaled[i] : hidden;
    });
  }
  Floats lane_largest = hidden;
  unrolled<kVectors>([&](size_t i) { lane_largest = larger(scaled[i], lane_largest); });
  Eight eight_largest = Eight{} - INFINITY;
  for_each_eight(lane_largest,
                 [&](size_t /*index*/, Eight some) { eight_largest = larger(some, eight_largest); });
  const float largest = fold_lanes(eight_largest, larger);

  Eight sums{};
  unrolled<kVectors>([&](size_t i) {
    const Floats weights = exponentials<Isa>(scaled[i] - largest);
    Isa::store_below(scores, i * Isa::kLanes, kBlockPositions, weights);
    for_each_eight(weights, [&](size_t /*index*/, Eight some) { sums += some; });
  });
  return {largest, fold_lanes(sums, [](Eight a, Eight b) { return a + b; })};
}

}  // namespace numoe::kernels::simd
