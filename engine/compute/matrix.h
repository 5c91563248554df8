#pragma once

#include <span>

#include "base/range.h"
#include "kernels/formats/weight_format.h"
#include "kernels/vector_math.h"

namespace numoe::engine {

/// A view of the rows that this rank owns of a weight matrix, packed into panels.
struct Matrix {
  const kernels::WeightFormat* format = nullptr;
  const std::byte* panels = nullptr;
  size_t depth = 0;
  Range rows;
  std::span<const float> bias;  ///< Of the owned rows, or empty.
  float scale = 1;              ///< Of every weight.

  [[nodiscard]] size_t bytes() const {
    return ceil_div(rows.size(), kernels::kPanelRows) * format->panel_bytes(depth);
  }

  /// The panel that holds the owned row with this index, counted from the first owned one.
  [[nodiscard]] const std::byte* panel_of(size_t index) const {
    return panels + index / kernels::kPanelRows * format->panel_bytes(depth);
  }

  void read_row(size_t row, std::span<float> values) const {
    format->unpack_row(panel_of(row - rows.begin), (row - rows.begin) % kernels::kPanelRows, values);
    kernels::scale(values, scale);
  }
};

}  // namespace numoe::engine
