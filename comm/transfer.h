#pragma once

#include <cstddef>
#include <span>

#include "base/range.h"

namespace numoe::comm {

/// A table that every rank has room for, and of which each holds some columns and needs others.
/// Gathers, broadcasts and collecting at one rank are all cases of it.
struct Transfer {
  void* table;
  size_t rows;
  size_t row_stride;  ///< In bytes.
  size_t column_bytes;
  std::span<const Range> has;    ///< Columns by rank. They do not overlap.
  std::span<const Range> needs;  ///< Columns by rank.
};

inline constexpr Transfer kNoTransfer{};

}  // namespace numoe::comm
