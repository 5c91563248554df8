#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "kernels/formats/stored_type.h"
#include "kernels/matmul_kernel.h"

namespace numoe::kernels {

struct QuantLayout;

/// From 1 to kPanelRows rows, end to end, as a file stores them.
struct StoredRows {
  const std::byte* bytes;
  size_t count;
  size_t depth;
};

/// A weight type of the GGUF format, and its lossless repacking into panels.
struct WeightFormat : StoredType {
  const QuantLayout* layout;  ///< Null for floats.

  size_t (*panel_bytes)(size_t depth) noexcept;
  /// Rows beyond the given ones may hold anything afterwards.
  void (*pack_panel)(StoredRows rows, std::byte* panel) noexcept;
  void (*unpack_row)(const std::byte* panel, size_t row, std::span<float> values) noexcept;
  /// Rounds values into a row as a file stores it. Null for types that take a search to do that well.
  void (*quantize_row)(std::span<const float> values, std::byte* stored) noexcept;
  /// Makes a row of random bytes into valid weights, by giving it scales of this size. Null for floats.
  void (*set_scales)(std::byte* stored, size_t depth, float scale) noexcept;

  /// Its place in `weight_formats`, and so that of its kernels in a KernelSet.
  [[nodiscard]] size_t index() const;
  /// Requires as many values as the stored row has.
  void decode_row(const std::byte* stored, std::span<float> values) const;
};

std::span<const WeightFormat> weight_formats();

/// Null for a type that has no kernels.
const WeightFormat* find_weight_format(std::string_view name);

extern const WeightFormat& kF32Format;
extern const WeightFormat& kF16Format;
extern const WeightFormat& kBf16Format;
extern const WeightFormat& kQ8Format;

}  // namespace numoe::kernels
