#include "kernels/avx2/avx2.h"
#include "kernels/avx2/vectors.h"

namespace numoe::kernels::avx2 {

[[gnu::flatten]] void apply_delta_rule(const DeltaStep& job) noexcept {
  constexpr size_t kVectors = kDeltaColumns / kLanes;
  // A copy, since the stores to the state could otherwise change its members.
  const DeltaStep step = job;

  __m256 deltas[kVectors] = {};
  for (size_t row = 0; row < step.key_size; ++row) {
    const __m256 key = _mm256_set1_ps(step.key[row]);
    unrolled<kVectors>([&](size_t i) {
      deltas[i] = _mm256_fmadd_ps(load_floats(step.state + row * kDeltaColumns + i * kLanes), key, deltas[i]);
    });
  }
  unrolled<kVectors>([&](size_t i) {
    deltas[i] = (load_below(step.values.data(), i * kLanes, step.values.size()) - deltas[i] * step.decay) *
                step.strength;
  });

  __m256 answers[kVectors] = {};
  for (size_t row = 0; row < step.key_size; ++row) {
    const __m256 key = _mm256_set1_ps(step.key[row]);
    const __m256 query = _mm256_set1_ps(step.query[row]);
    unrolled<kVectors>([&](size_t i) {
      float* place = step.state + row * kDeltaColumns + i * kLanes;
      const __m256 updated = _mm256_fmadd_ps(key, deltas[i], load_floats(place) * step.decay);
      _mm256_storeu_ps(place, updated);
      answers[i] = _mm256_fmadd_ps(updated, query, answers[i]);
    });
  }
  unrolled<kVectors>(
      [&](auto i) { store_below(step.values.data(), i * kLanes, step.values.size(), answers[i]); });
}

}  // namespace numoe::kernels::avx2
