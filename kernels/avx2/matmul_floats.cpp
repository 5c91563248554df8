#include <algorithm>

#include "kernels/avx2/avx2.h"
#include "kernels/avx2/vectors.h"

namespace numoe::kernels::avx2 {
namespace {

/// Twelve sums, two vectors of weights and one input fill the sixteen registers.
constexpr size_t kTileInputs = 6;
constexpr size_t kPrefetchBytes = 1024;

template <typename Element, size_t Panels, size_t Inputs>
[[gnu::flatten]] void multiply_tile(const Matmul& job, size_t first_row, size_t first_input) {
  constexpr size_t kVectors = Panels * kHalves;
  const Element* panels[Panels];
  const float* inputs[Inputs];
  unrolled<Panels>([&](auto panel) {
    panels[panel] =
        reinterpret_cast<const Element*>(job.panels + (first_row / kPanelRows + panel) * job.panel_stride);
  });
  unrolled<Inputs>(
      [&](auto input) { inputs[input] = reinterpret_cast<const float*>(job.inputs[first_input + input]); });

  __m256 sums[Inputs][kVectors] = {};
  for (size_t i = 0; i < job.depth; ++i) {
    __m256 weights[kVectors];
    unrolled<Panels>([&](auto panel) { prefetch(panels[panel] + i * kPanelRows, kPrefetchBytes); });
    unrolled<kVectors>([&](auto vector) {
      weights[vector] = load_floats(panels[vector / kHalves] + i * kPanelRows + vector % kHalves * kLanes);
    });
    unrolled<Inputs>([&](auto input) {
      const __m256 value = _mm256_set1_ps(inputs[input][i]);
      unrolled<kVectors>([&](auto vector) {
        sums[input][vector] = _mm256_fmadd_ps(weights[vector], value, sums[input][vector]);
      });
    });
  }
  unrolled<Inputs>([&](auto input) {
    float* out = job.out + (first_input + input) * job.out_stride;
    unrolled<kVectors>(
        [&](auto vector) { store_below(out, first_row + vector * kLanes, job.rows, sums[input][vector]); });
  });
}

template <typename Element>
void multiply(const Matmul& job) {
  const size_t inputs = job.inputs.size();
  size_t row = 0;
  // With few inputs, one panel has too few sums to hide the latency of their additions.
  if (inputs <= 2) {
    for (; row + kPanelRows < job.rows; row += 2 * kPanelRows) {
      with_constant<2>(inputs, [&](auto count) { multiply_tile<Element, 2, count>(job, row, 0); });
    }
  }
  for (; row < job.rows; row += kPanelRows) {
    for (size_t first = 0; first < inputs; first += kTileInputs) {
      with_constant<kTileInputs>(std::min(kTileInputs, inputs - first),
                                 [&](auto count) { multiply_tile<Element, 1, count>(job, row, first); });
    }
  }
}

}  // namespace

void multiply_f32(const Matmul& job) noexcept { multiply<float>(job); }
void multiply_f16(const Matmul& job) noexcept { multiply<F16>(job); }
void multiply_bf16(const Matmul& job) noexcept { multiply<Bf16>(job); }

}  // namespace numoe::kernels::avx2
