#pragma once

// What a GPU can be asked to compute. Each operation gives the bits of the portable CPU kernels.
// Pointers are to the GPU's memory or to pinned memory.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "kernels/formats/weight_format.h"
#include "kernels/vector_math.h"

namespace numoe::gpu {

/// A row of floats for each token.
struct Table {
  float* data = nullptr;
  size_t stride = 0;

  [[nodiscard]] constexpr float* operator[](size_t row) const { return data + row * stride; }
};

/// out[t] = scale · (the matrix · input[t]) + bias, for each t below `tokens`.
struct Product {
  const kernels::WeightFormat* format;
  const std::byte* panels;
  size_t rows;
  size_t depth;
  float scale;
  const float* bias;  ///< May be null.
  Table input;
  size_t input_rows;
  const uint32_t* picks;  ///< Pinned. If set, out[t] is made from input[picks[t]].
  Table out;
  size_t tokens;
  /// If set, the result goes through it and multiplies what the job's other products left in `out`.
  std::optional<kernels::Activation> gate = {};
};

/// An RMS norm of the first `size` values, which may be none.
struct Norm {
  size_t size = 0;
  const float* weight = nullptr;  ///< Null for all ones.
  float epsilon = 0;
};

/// RoPE on the values from `first` on.
struct Turning {
  const kernels::Rotation* rotations = nullptr;  ///< `pairs` for each token.
  size_t pairs = 0;
  kernels::RopePairing pairing = {};
  size_t first = 0;
};

/// Segments of rows for each head: a page for each block of positions, or a ring for each sequence.
struct CacheView {
  std::byte* data = nullptr;
  kernels::CacheFormat format = {};
  size_t heads = 0;
  size_t row_bytes = 0;
  size_t ring_rows = 0;  ///< 0 for pages.
};

/// Copies each head of each token, normalising and turning it, and then caches it.
struct HeadTransform {
  Table in;
  Table out;  ///< May be `in`.
  size_t size;
  size_t heads = 1;
  size_t in_period = size;  ///< From one head to the next.
  size_t out_period = size;
  Norm norm = {};
  Turning turning = {};
  CacheView cache = {};
};

/// sum = (sum + factor · addend) · scale.
struct Addition {
  Table sum;
  Table addend;
  size_t width;
  float factor = 1;
  float scale = 1;
};

/// out[t] = the sum of weight · row over the token's `count` terms, in their order.
struct WeightedSum {
  static constexpr size_t kMostTerms = 64;

  struct Term {
    const float* row;
    float weight;
  };

  Table out;
  size_t width;
  const Term* terms;
  size_t count;
};

/// Causal softmax(scale · q · Kᵀ) · V for every token of the step.
struct Attention {
  Table queries;
  Table out;
  CacheView keys;
  CacheView values;
  size_t key_size;
  size_t value_size;
  size_t group;  ///< The query heads that read each cached head.
  size_t window;
  float scale;
};

/// Neighbouring tokens of a step, of one sequence.
struct Run {
  size_t sequence;
  std::span<const uint32_t> pages;
  Range positions;
};

}  // namespace numoe::gpu
