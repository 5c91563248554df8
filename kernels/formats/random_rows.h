#pragma once

#include <random>
#include <vector>

#include "kernels/formats/weight_format.h"

namespace numoe::kernels {

/// Rows as a file stores them, whose weights are random with about this standard deviation.
std::vector<std::byte> random_rows(const WeightFormat& format, size_t rows, size_t depth, float deviation,
                                   std::mt19937_64& random);

}  // namespace numoe::kernels
