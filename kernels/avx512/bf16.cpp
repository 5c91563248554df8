// vdpbf16ps multiplies the pairs of a BF16 panel as they are, with inputs that are rounded to BF16.

#include "kernels/avx512/avx512.h"
#include "kernels/avx512/isa.h"
#include "kernels/formats/all_types.h"
#include "kernels/formats/weight_format.h"
#include "kernels/kernel_set.h"
#include "kernels/simd/matmul.h"

namespace numoe::kernels::avx512 {
namespace {

void encode(std::span<const float> values, std::byte* pairs) noexcept {
  auto* rounded = reinterpret_cast<Bf16*>(pairs);
  for (size_t i = 0; i < values.size(); ++i) rounded[i] = from_float<Bf16>(values[i]);
  if (values.size() % 2 != 0) rounded[values.size()] = {};
}

template <size_t Inputs>
void add_pair(Isa::Ints weights, const std::byte* const* inputs, size_t index,
              simd::Totals<Isa, Inputs>& totals) {
  unrolled<Inputs>([&](size_t input) {
    const Isa::Ints pair = Isa::broadcast(load_unaligned<int32_t>(inputs[input] + index * sizeof(Bf16)));
    totals[input][0] = _mm512_dpbf16_ps(totals[input][0], reinterpret_cast<__m512bh>(weights),
                                        reinterpret_cast<__m512bh>(pair));
  });
}

struct Direct {
  static constexpr size_t kStepDepth = 16;

  static size_t offset_of(size_t index) { return index * kPanelRows * sizeof(Bf16); }

  template <size_t Inputs>
  static void add(const std::byte* panel, Range depth, const std::byte* const* inputs,
                  simd::Totals<Isa, Inputs>& totals) {
    for (size_t i = depth.begin; i < depth.end; i += 2) {
      simd::prefetch_after<sizeof(Isa::Ints)>(panel + offset_of(i));
      add_pair<Inputs>(Isa::load(panel + offset_of(i)), inputs, i, totals);
    }
  }
};

/// There is nothing to widen, so a tile reads the panel itself.
struct Tiled {
  static constexpr size_t kWideDepth = 512;
  static constexpr size_t kTileInputs = 12;
  static constexpr size_t kTurnDepth = 32;
  using Wide = const std::byte*;

  static void widen(const std::byte* panel, Range /*depth*/, Wide& wide) { wide = panel; }

  template <size_t Inputs>
  static void add(const Wide& panel, Range depth, const std::byte* const* inputs,
                  simd::Totals<Isa, Inputs>& totals, simd::Lookahead& lookahead) {
    for (size_t i = depth.begin; i < depth.end; i += 2) {
      if (i % kTurnDepth == 0) lookahead.take_turn();
      add_pair<Inputs>(Isa::load(panel + Direct::offset_of(i)), inputs, i, totals);
    }
  }
};

constexpr Encoder kEncoder{2, 2 * sizeof(Bf16), encode};

}  // namespace

KernelSet kernels_with_bf16() {
  static std::array<MatmulKernel, kTypeCount> products;
  KernelSet set = kernels();
  for (size_t i = 0; i < products.size(); ++i) products[i] = set.matmuls[i];
  products[kBf16Format.index()] = {simd::multiply<Isa, Direct, Tiled, Tiled>, &kEncoder};
  set.matmuls = products;
  return set;
}

}  // namespace numoe::kernels::avx512
