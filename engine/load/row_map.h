#pragma once

#include <cstddef>
#include <functional>

namespace numoe::engine {

/// Gives the row of a tensor that holds each row of a matrix, since files fuse and interleave matrices.
using RowMap = std::function<size_t(size_t)>;

inline RowMap rows_from(size_t first) {
  return [=](size_t row) { return first + row; };
}

/// Runs of `run` rows, of which one starts every `period` rows from `first` on.
inline RowMap runs_of_rows(size_t first, size_t run, size_t period) {
  return [=](size_t row) { return first + row / run * period + row % run; };
}

}  // namespace numoe::engine
