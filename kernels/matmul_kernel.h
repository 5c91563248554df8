#pragma once

// The contract of a matrix product. It is apart from the other kernels' because its users take long to
// compile.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/range.h"

namespace numoe::kernels {

/// A packed matrix is a series of panels, each interleaving this many rows. The last is padded.
inline constexpr size_t kPanelRows = 16;

inline constexpr size_t kCacheLineBytes = 64;

/// Up to this many inputs meet the weights in registers. For more, those are unpacked into the cache first.
inline constexpr size_t kMostDirectInputs = 4;

/// out[t · out_stride + r] = dot(row r of the panels, inputs[t]), for each input t and each r < rows.
struct Matmul {
  const std::byte* panels;  ///< Aligned to 32 bytes.
  size_t panel_stride;      ///< Bytes from one panel to the next.
  size_t rows;
  size_t depth;
  /// Each a row of floats, or what the kernel's encoder made of one.
  std::span<const std::byte* const> inputs;
  float* out;
  size_t out_stride;
};

/// Rounds a row of activations into the form that a kernel reads: a series of independent blocks.
struct Encoder {
  size_t block_values;
  size_t block_bytes;
  /// A block that holds a non-finite value makes every product with it non-finite.
  void (*encode)(std::span<const float> values, std::byte* blocks) noexcept;
  // The two halves of `encode`, for quantised weights. In between, a block is in the form that travels
  // between ranks, which is the same for all kernels: an f32 scale, then a byte for each value.
  void (*round)(std::span<const float> values, std::byte* rounded) noexcept = nullptr;
  void (*expand)(const std::byte* rounded, size_t values, std::byte* blocks) noexcept = nullptr;

  [[nodiscard]] size_t row_bytes(size_t values) const { return ceil_div(values, block_values) * block_bytes; }
};

struct MatmulKernel {
  /// Each output is summed in depth order, whatever `rows` and the number of inputs are.
  void (*multiply)(const Matmul&) noexcept;
  const Encoder* encoder;  ///< Null if the kernel reads floats.
};

}  // namespace numoe::kernels
