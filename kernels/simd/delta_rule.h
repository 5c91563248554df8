#pragma once

#include "kernels/kernel_set.h"
#include "kernels/unrolled.h"

namespace numoe::kernels::simd {

template <typename Isa, bool HasRowDecays>
[[gnu::flatten]] void update_strip(const DeltaStep& job) noexcept {
  using Floats = typename Isa::Floats;
  constexpr size_t kLanes = Isa::kLanes;
  constexpr size_t kVectors = kDeltaColumns / kLanes;
  // A copy, since the stores to the state could otherwise change its members.
  const DeltaStep step = job;

  Floats deltas[kVectors] = {};
  for (size_t row = 0; row < step.key_size; ++row) {
    const float* state = step.state + row * kDeltaColumns;
    Floats key = Isa::broadcast(step.key[row]);
    if constexpr (HasRowDecays) key *= step.row_decays[row];
    unrolled<kVectors>(
        [&](size_t i) { deltas[i] = Isa::multiply_add(Isa::floats(state + i * kLanes), key, deltas[i]); });
  }
  unrolled<kVectors>([&](size_t i) {
    const Floats values = Isa::load_below(step.values.data(), i * kLanes, step.values.size());
    deltas[i] = (values - deltas[i] * step.decay) * step.strength;
  });

  Floats answers[kVectors] = {};
  for (size_t row = 0; row < step.key_size; ++row) {
    float* state = step.state + row * kDeltaColumns;
    const Floats key = Isa::broadcast(step.key[row]);
    const Floats query = Isa::broadcast(step.query[row]);
    const Floats decay = Isa::broadcast(HasRowDecays ? step.row_decays[row] : step.decay);
    unrolled<kVectors>([&](size_t i) {
      const Floats updated = Isa::multiply_add(key, deltas[i], Isa::floats(state + i * kLanes) * decay);
      Isa::store_below(state, i * kLanes, kDeltaColumns, updated);
      answers[i] = Isa::multiply_add(updated, query, answers[i]);
    });
  }
  unrolled<kVectors>(
      [&](size_t i) { Isa::store_below(step.values.data(), i * kLanes, step.values.size(), answers[i]); });
}

template <typename Isa>
void apply_delta_rule(const DeltaStep& step) noexcept {
  if (step.row_decays != nullptr) return update_strip<Isa, true>(step);
  update_strip<Isa, false>(step);
}

}  // namespace numoe::kernels::simd
