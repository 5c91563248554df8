#pragma once

#include <span>

#include "base/range.h"
#include "comm/transfer.h"
#include "gpu/operations.h"

namespace numoe::engine {

/// A view of activations: a row of floats for each token.
struct Rows {
  float* data = nullptr;
  size_t count = 0;
  size_t width = 0;
  size_t stride = 0;

  std::span<float> operator[](size_t row) const { return {data + row * stride, width}; }
  [[nodiscard]] Rows slice(Range rows) const {
    return {data + rows.begin * stride, rows.size(), width, stride};
  }
  [[nodiscard]] Rows first(size_t rows) const { return slice({0, rows}); }
  [[nodiscard]] Rows columns(Range part) const { return {data + part.begin, count, part.size(), stride}; }

  [[nodiscard]] gpu::Table table() const { return {data, stride}; }

  /// For when ranks have and need some columns of every row.
  [[nodiscard]] comm::Transfer by_columns(std::span<const Range> has, std::span<const Range> needs) const {
    return {data, count, stride * sizeof(float), sizeof(float), has, needs};
  }

  /// For when they have and need some whole rows.
  [[nodiscard]] comm::Transfer by_rows(std::span<const Range> has, std::span<const Range> needs) const {
    return {data, 1, 0, stride * sizeof(float), has, needs};
  }
};

}  // namespace numoe::engine
