#pragma once

#include "kernels/row_loops.h"
#include "kernels/simd/delta_rule.h"
#include "kernels/simd/exponentials.h"
#include "kernels/simd/fixed_attention.h"
#include "kernels/simd/float_attention.h"
#include "kernels/simd/read_memory.h"

namespace numoe::kernels::simd {

/// The products come apart, since a set chooses their methods, and they take long to compile.
template <typename Isa>
KernelSet make_set(std::span<const MatmulKernel> matmuls) {
  static constexpr auto kCaches = for_cache_formats([]<typename Block>() {
    // f32 and bf16 are chosen for their precision or their range, which fixed point would lose.
    constexpr bool kIsFixed = std::is_same_v<Block, FloatBlock<F16>> || std::is_same_v<Block, Q8Block>;
    using Method = std::conditional_t<kIsFixed, FixedAttention<Isa>, FloatAttention<Isa>>;
    return CacheKernels{.prepare = Method::prepare,
                        .score = Method::template score<Block>,
                        .mix = Method::template mix<Block>,
                        .tile_queries = Method::kTileQueries,
                        .converting_queries = kIsFixed ? 7 : 2};
  });
  return {
      .matmuls = matmuls,
      .caches = kCaches,
      .rows = RowLoops<Isa>::kAll,
      .activate = activate<Isa>,
      .apply_glu = apply_glu<Isa>,
      .exponentiate_scores = exponentiate_scores<Isa>,
      .apply_delta_rule = apply_delta_rule<Isa>,
      .read_memory = read_memory<Isa>,
  };
}

}  // namespace numoe::kernels::simd
