#include "kernels/dispatch/trial.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/stopwatch.h"
#include "kernels/formats/weight_format.h"

namespace numoe::kernels {
namespace {

double seconds_for_product(const KernelSet& set) {
  constexpr size_t kRows = 128;
  constexpr size_t kDepth = 2048;
  constexpr size_t kTokens = 32;
  struct alignas(kCacheLineBytes) Line {
    std::array<std::byte, kCacheLineBytes> bytes;
  };
  const MatmulKernel& kernel = set.matmuls[kQ8Format.index()];
  const size_t panel_bytes = kQ8Format.panel_bytes(kDepth);
  const std::vector<Line> panels(ceil_div(kRows / kPanelRows * panel_bytes, sizeof(Line)));
  const std::vector<Line> input(ceil_div(kernel.encoder->row_bytes(kDepth), sizeof(Line)));
  const std::vector<const std::byte*> inputs(kTokens, input[0].bytes.data());
  std::vector<float> out(kTokens * kRows);
  const Stopwatch clock;
  kernel.multiply({panels[0].bytes.data(), panel_bytes, kRows, kDepth, inputs, out.data(), kRows});
  return clock.seconds();
}

}  // namespace

// The best of several, since the first wakes the CPU's units, and any may be interrupted.
bool prefills_faster(const KernelSet& candidate, const KernelSet& other) {
  constexpr size_t kRounds = 8;
  double of_candidate = INFINITY;
  double of_other = INFINITY;
  for (size_t round = 0; round < kRounds; ++round) {
    of_candidate = std::min(of_candidate, seconds_for_product(candidate));
    of_other = std::min(of_other, seconds_for_product(other));
  }
  return of_candidate < of_other;
}

}  // namespace numoe::kernels
