#include "kernels/avx2/avx2.h"
#include "kernels/avx2/winograd.h"
#include "kernels/formats/all_types.h"
#include "kernels/simd/floats.h"
#include "kernels/simd/quants.h"

namespace numoe::kernels::avx2 {
namespace {

template <typename Type>
constexpr MatmulKernel quant_kernel() {
  constexpr Arithmetic kKind = Arithmetic::of(Type::kLayout);
  // With runs of one quad, bytes take fewer instructions, but Winograd's way fewer multiplications.
  constexpr InputForm kForm = InputForm::of(kKind, kKind.quads_in_16_bits >= 1, kKind.quads_in_16_bits <= 1);
  using Dot = std::conditional_t<kForm.has_bytes, ByteDot, ShortDot>;
  using Widened =
      std::conditional_t<kForm.has_shorts, Winograd<kForm>, simd::WidenedQuants<Isa, ByteDot, kKind, kForm>>;
  return simd::kQuantKernel<Isa, Dot, Widened, kForm, Type>;
}

constexpr auto kAll = for_all_types([]<typename Type>() {
  if constexpr (Quantised<Type>)
    return quant_kernel<Type>();
  else
    return simd::kFloatKernel<Isa, Type>;
});

}  // namespace

std::span<const MatmulKernel> matmuls() { return kAll; }

}  // namespace numoe::kernels::avx2
