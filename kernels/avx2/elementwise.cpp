#include <cmath>

#include "kernels/avx2/avx2.h"
#include "kernels/avx2/vectors.h"
#include "kernels/scalar_math.h"

namespace numoe::kernels::avx2 {
namespace {

[[gnu::always_inline]] inline __m256 exponentials(__m256 x) {
  using namespace exp_terms;
  const __m256 in_range = _mm256_cmp_ps(x, _mm256_set1_ps(kLowest), _CMP_NLT_UQ);
  x = _mm256_min_ps(_mm256_set1_ps(kHighest), _mm256_and_ps(x, in_range));  // In this order NaN passes.
  const __m256 shifted = x * kLog2OfE + kRounder;
  const __m256 twos = shifted - kRounder;
  const __m256 rest = x - twos * kLn2High - twos * kLn2Low;
  __m256 series = _mm256_set1_ps(kTaylor[0]);
  for (size_t term = 1; term < kTaylor.size(); ++term) series = series * rest + kTaylor[term];
  const __m256i exponent = _mm256_add_epi32(_mm256_castps_si256(shifted), _mm256_set1_epi32(127));
  return _mm256_and_ps(series * _mm256_castsi256_ps(_mm256_slli_epi32(exponent, 23)), in_range);
}

}  // namespace

[[gnu::flatten]] void activate(Activation activation, std::span<float> values,
                               const float* factors) noexcept {
  const auto exp = [](__m256 x) { return exponentials(x); };
  with_activation(activation, exp, [&](const auto& function) {
    for (size_t i = 0; i < values.size(); i += kLanes) {
      const __m256 results = function(load_below(values.data(), i, values.size()));
      store_below(values.data(), i, values.size(),
                  factors != nullptr ? results * load_below(factors, i, values.size()) : results);
    }
  });
}

SoftmaxPart exponentiate_scores(float* scores, Range visible, float scale) noexcept {
  constexpr size_t kVectors = kBlockPositions / kLanes;
  const auto larger = [](__m256 a, __m256 b) { return _mm256_max_ps(a, b); };
  const __m256 hidden = _mm256_set1_ps(-INFINITY);

  __m256 scaled[kVectors];
  __m256 largest = hidden;
  for (size_t i = 0; i < kVectors; ++i) {
    const __m256 is_visible = _mm256_castsi256_ps(
        _mm256_andnot_si256(lanes_below(i * kLanes, visible.begin), lanes_below(i * kLanes, visible.end)));
    scaled[i] = _mm256_blendv_ps(hidden, load_floats(scores + i * kLanes) * scale, is_visible);
    largest = larger(scaled[i], largest);
  }
  largest = fold_lanes(largest, larger);

  __m256 sums = _mm256_setzero_ps();
  for (size_t i = 0; i < kVectors; ++i) {
    const __m256 weights = exponentials(scaled[i] - largest);
    _mm256_storeu_ps(scores + i * kLanes, weights);
    sums += weights;
  }
  return {largest[0], fold_lanes(sums, [](__m256 a, __m256 b) { return a + b; })[0]};
}

void blend(std::span<float> sum, float sum_factor, const float* addend, float addend_factor) noexcept {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] = sum_factor * sum[i] + addend_factor * addend[i];
}

}  // namespace numoe::kernels::avx2
