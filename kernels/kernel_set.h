#pragma once

// The contracts of the kernels that exist once for each instruction set. No kernel allocates, locks or
// keeps state, so calls with disjoint outputs may run in parallel.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/range.h"
#include "kernels/activations.h"
#include "kernels/matmul_kernel.h"
#include "kernels/scalar_math.h"

namespace numoe::kernels {

/// Attention sums over fixed blocks of this many positions.
inline constexpr size_t kBlockPositions = 64;

/// What a softmax over some positions needs to be merged with one over others.
struct SoftmaxPart {
  float largest;  ///< The largest score.
  float sum;      ///< Of e^(score - largest).
};

/// How the values of one softmax join those of another: own · own_factor + added · added_factor.
struct SoftmaxBlend {
  bool adds_nothing;
  bool replaces;  ///< There were no own values, and their place may hold anything.
  float own_factor;
  float added_factor;
};

/// How a cached row is stored; see formats/cached_row.h.
enum class CacheFormat { kF32, kF16, kBf16, kQ8 };
inline constexpr size_t kCacheFormatCount = 4;
inline constexpr size_t kMostCachedWidth = 1024;

/// The most queries of a call: enough to spread the cost of fetching and converting a block, few enough to
/// stay in the second-level cache.
inline constexpr size_t kMostQueries = 72;

/// A query in the form that its CacheKernels read. An odd number of lines spreads many over the cache's sets.
struct PreparedQuery {
  std::array<float, kMostCachedWidth + kCacheLineBytes / sizeof(float)> room;
};

/// The cached keys or values of 1 to kBlockPositions positions.
struct CachedRows {
  std::span<const std::byte* const> rows;
  size_t width;  ///< The values of each row that count, at most kMostCachedWidth.
  std::span<const std::byte* const> upcoming = {};  ///< A hint: rows that the caller reads next.
  size_t upcoming_bytes = 0;                        ///< Of each.
};

/// No result depends on other queries, nor a score on other rows, nor a mixture on finite rows of weight 0.
struct CacheKernels {
  void (*prepare)(std::span<const float> query, PreparedQuery& prepared) noexcept;
  /// scores[q · kBlockPositions + p] = dot(queries[q], key p). It may overwrite a query's other scores.
  void (*score)(const CachedRows& keys, std::span<const PreparedQuery> queries, float* scores) noexcept;
  /// Blends into out[q · width + …] the sum of weights[q · kBlockPositions + p] · value p. All
  /// kBlockPositions weights of a query must be finite and not negative.
  void (*mix)(const CachedRows& values, const float* weights, std::span<const SoftmaxBlend> blends,
              float* out) noexcept;
  size_t tile_queries;        ///< They are fastest with a multiple of this many queries.
  size_t converting_queries;  ///< Converting a row takes as long as multiplying it with this many.
};

/// The columns of a DeltaNet state do not affect each other, so it is kept in strips of this many.
inline constexpr size_t kDeltaColumns = 32;

/// One token of the gated delta rule, on one strip S:
///   S ← decay · diag(row_decays) · S;   S ← S + key · (strength · (values - Sᵀ key))ᵀ;   values ← Sᵀ query.
struct DeltaStep {
  float* state;  ///< `key_size` rows of kDeltaColumns.
  size_t key_size;
  const float* key;
  const float* query;
  std::span<float> values;  ///< At most kDeltaColumns.
  float decay;
  float strength;
  const float* row_decays = nullptr;  ///< Null for all ones. Otherwise `decay` must be 1.
};

enum class RopePairing {
  kAdjacent,   ///< Pair i is values 2i and 2i + 1.
  kHalfSplit,  ///< Pair i is values i and i + the number of pairs.
};

/// What lies between a layer's products.
struct RowKernels {
  /// out = x / sqrt(mean(x²) + epsilon) ⊙ weight. No weight is all ones. `out` may be `x`.
  void (*rms_norm)(std::span<const float> x, std::span<const float> weight, float epsilon,
                   float* out) noexcept;
  /// sum += factor · addend.
  void (*add_scaled)(std::span<float> sum, const float* addend, float factor) noexcept;
  /// sum += factor · max(addend, 0).
  void (*add_rectified)(std::span<float> sum, const float* addend, float factor) noexcept;
  /// sum += a ⊙ b.
  void (*add_product)(std::span<float> sum, const float* a, const float* b) noexcept;
  /// sum = sum_factor · sum + addend_factor · addend.
  void (*blend)(std::span<float> sum, float sum_factor, const float* addend, float addend_factor) noexcept;
  /// Turns pair i of `head` by rotations[i].
  void (*rotate_pairs)(float* head, std::span<const Rotation> rotations, RopePairing pairing) noexcept;
  /// Fills `chosen` with the indices of the largest scores, ascending. Ties go to the lowest index.
  /// Requires at least as many scores as that, and overwrites them.
  void (*choose_largest)(std::span<float> scores, std::span<uint32_t> chosen) noexcept;
};

struct KernelSet {
  std::span<const MatmulKernel> matmuls;  ///< By WeightFormat::index.
  std::span<const CacheKernels, kCacheFormatCount> caches;
  RowKernels rows;

  /// values = activation(values) ⊙ factors. Null factors are all 1.
  void (*activate)(Activation activation, std::span<float> values, const float* factors) noexcept;
  /// gates = glu(gates, ups).
  void (*apply_glu)(Glu glu, std::span<float> gates, const float* ups) noexcept;

  /// Of kBlockPositions scores, turns the `visible` ones (at least 1) into e^(scale · score - largest)
  /// and the rest, which may hold anything, into 0.
  SoftmaxPart (*exponentiate_scores)(float* scores, Range visible, float scale) noexcept;

  void (*apply_delta_rule)(const DeltaStep& step) noexcept;

  /// Reads memory as fast as it can, as this many streams side by side, to measure its bandwidth. The result
  /// only keeps the reading from being optimised away.
  uint32_t (*read_memory)(std::span<const std::byte> bytes, size_t streams) noexcept;

  [[nodiscard]] const CacheKernels& cache(CacheFormat format) const {
    return caches[static_cast<size_t>(format)];
  }
};

}  // namespace numoe::kernels
