#pragma once

// The contracts of the kernels that exist once for each instruction set. No kernel allocates, locks or
// keeps state, so calls with disjoint outputs may run in parallel.

#include <array>
#include <cstddef>
#include <span>

namespace numoe::kernels {

/// A packed matrix is a series of panels, each interleaving this many rows. The last is padded.
inline constexpr size_t kPanelRows = 16;

/// Attention sums over fixed blocks of this many positions.
inline constexpr size_t kBlockPositions = 64;

/// How a panel is arranged; see formats/.
enum class Layout { kF32, kF16, kBf16, kQ8 };
inline constexpr size_t kLayoutCount = 4;

/// out[t · out_stride + r] = dot(row r of the panels, inputs[t]), for each input t and each r < rows.
struct Matmul {
  const std::byte* panels;  ///< Aligned to 32 bytes.
  size_t panel_stride;      ///< Bytes from one panel to the next.
  size_t rows;
  size_t depth;
  std::span<const std::byte* const>
      inputs;  ///< Each a row of floats, or what the kernel's encoder made of one.
  float* out;
  size_t out_stride;
};

/// Rounds a row of activations into the form that a kernel reads: a series of independent blocks.
struct Encoder {
  size_t block_values;
  size_t block_bytes;
  /// A block that holds a non-finite value makes every product with it non-finite.
  void (*encode)(std::span<const float> values, std::byte* blocks) noexcept;
};

struct MatmulKernel {
  /// Each output is summed in depth order, whatever `rows` and the number of inputs are.
  void (*multiply)(const Matmul&) noexcept;
  const Encoder* encoder;  ///< Null if the kernel reads floats.
};

/// What a softmax over some positions needs to be merged with one over others.
struct SoftmaxPart {
  float largest;  ///< The largest score.
  float sum;      ///< Of e^(score - largest).
};

struct KernelSet {
  std::array<MatmulKernel, kLayoutCount> matmuls;

  /// gate = silu(gate) ⊙ up.
  void (*swiglu)(std::span<float> gate, const float* up) noexcept;

  /// Of kBlockPositions scores, turns the first `visible` (at least 1) into e^(scale · score - largest)
  /// and the rest, which may hold anything, into 0.
  SoftmaxPart (*exponentiate_scores)(float* scores, size_t visible, float scale) noexcept;

  /// sum = sum_factor · sum + addend_factor · addend.
  void (*blend)(std::span<float> sum, float sum_factor, const float* addend, float addend_factor) noexcept;

  [[nodiscard]] const MatmulKernel& matmul(Layout layout) const {
    return matmuls[static_cast<size_t>(layout)];
  }
};

}  // namespace numoe::kernels
