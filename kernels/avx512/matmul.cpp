#include "kernels/avx512/amx.h"
#include "kernels/avx512/avx512.h"
#include "kernels/avx512/isa.h"
#include "kernels/formats/all_types.h"
#include "kernels/simd/floats.h"
#include "kernels/simd/quants.h"

namespace numoe::kernels::avx512 {
namespace {

using Ints = Isa::Ints;

/// As in avx2/dots.h. vpdpbusd sums a quad in 32 bits, so one way serves values of any size.
struct VnniDot {
  using Weights = Ints;

  static constexpr size_t quads_in_a_run(Arithmetic kind) { return kind.sub_block / kQuadCodes; }

  static Weights prepare(Ints values) { return values; }
  template <typename Block>
  static Ints load(const Block& block, size_t index) {
    return Isa::broadcast(load_unaligned<int32_t>(&block.bytes[index]));
  }
  static Ints add(Ints run, Weights weights, Ints codes) {
    return Isa::ints(_mm512_dpbusd_epi32(Isa::raw(run), Isa::raw(weights), Isa::raw(codes)));
  }
  static Ints start(Weights weights, Ints codes) { return add(Ints{}, weights, codes); }
  template <size_t Which>
  static Ints multiplier(Isa::Shorts pair) {
    return reinterpret_cast<Ints>(
        reinterpret_cast<Isa::SignedInts>(reinterpret_cast<Ints>(pair) << (Which == 0 ? 16 : 0)) >> 16);
  }
  static Ints finish(Ints run) { return run; }
  static Ints finish(Ints run, Ints multiplier) { return run * multiplier; }
};

/// So that types which differ only in what VnniDot ignores share their tiles.
constexpr Arithmetic without_runs(Arithmetic kind) {
  kind.quads_in_16_bits = 0;
  return kind;
}

template <typename Type>
struct QuantKernels {
  static constexpr Arithmetic kKind = without_runs(Arithmetic::of(Type::kLayout));
  static constexpr InputForm kForm = InputForm::of(kKind);
  using Widened = simd::WidenedQuants<Isa, VnniDot, kKind, kForm>;
  using Tiled = Amx<Widened, kKind, kForm>;

  static constexpr MatmulKernel kVnni = simd::kQuantKernel<Isa, VnniDot, Widened, kForm, Type>;

  static void multiply_with_amx(const Matmul& job) noexcept {
    if (job.inputs.size() < Tiled::kLeastInputs) return kVnni.multiply(job);
    Tiled::multiply(job, Widened::template Widener<Type>::widen,
                    simd::DirectQuants<Isa, VnniDot, kForm, Type>::offset_of);
  }
};

template <bool HasAmx>
constexpr auto kMatmuls = for_all_types([]<typename Type>() {
  if constexpr (!Quantised<Type>)
    return simd::kFloatKernel<Isa, Type>;
  else if constexpr (HasAmx)
    return MatmulKernel{QuantKernels<Type>::multiply_with_amx, QuantKernels<Type>::kVnni.encoder};
  else
    return QuantKernels<Type>::kVnni;
});

}  // namespace

std::span<const MatmulKernel> matmuls() { return kMatmuls<false>; }
std::span<const MatmulKernel> matmuls_with_amx() { return kMatmuls<true>; }

}  // namespace numoe::kernels::avx512
