// The kernels, as C++. This is also how the linter gets to read them.

// NOLINTBEGIN(bugprone-suspicious-include)
#include "backend/cuda/attention.cu"
#include "backend/cuda/delta_rule.cu"
#include "backend/cuda/float_products.cu"
#include "backend/cuda/histories.cu"
#include "backend/cuda/indexer.cu"
#include "backend/cuda/quantised_tiles.cu"
#include "backend/cuda/quantised_vectors.cu"
#include "backend/cuda/routing.cu"
#include "backend/cuda/token_steps.cu"
// NOLINTEND(bugprone-suspicious-include)
