#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "kernels/kernel_set.h"

namespace numoe::kernels {

/// A weight type of the GGUF format, and its lossless repacking into panels.
struct WeightFormat {
  std::string_view name;  ///< As GGUF spells it.
  Layout layout;

  size_t (*panel_bytes)(size_t depth) noexcept;
  /// Copies one row, as a file stores it, into its place `row` in a panel.
  void (*pack_row)(const std::byte* stored, size_t depth, std::byte* panel, size_t row) noexcept;
  void (*unpack_row)(const std::byte* panel, size_t row, std::span<float> values) noexcept;
  /// Rounds values into a row as a file stores it.
  void (*quantize_row)(std::span<const float> values, std::byte* stored) noexcept;
};

extern const WeightFormat kF32Format;
extern const WeightFormat kF16Format;
extern const WeightFormat kBf16Format;
extern const WeightFormat kQ8Format;

inline constexpr std::array kWeightFormats{&kF32Format, &kF16Format, &kBf16Format, &kQ8Format};

/// Null for a type that has no kernels.
inline const WeightFormat* find_weight_format(std::string_view name) {
  for (const WeightFormat* format : kWeightFormats) {
    if (format->name == name) return format;
  }
  return nullptr;
}

}  // namespace numoe::kernels
