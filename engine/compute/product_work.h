#pragma once

#include "base/executor.h"
#include "engine/compute/matrix.h"

namespace numoe::engine {

/// What it costs to multiply the weights with some tokens.
Work product_work(const Matrix& weights, size_t tokens);

}  // namespace numoe::engine
