// The kernels, as C++. This is also how the linter gets to read them.

// NOLINTBEGIN(bugprone-suspicious-include)
#include "gpu/cuda/attention.cu"
#include "gpu/cuda/float_products.cu"
#include "gpu/cuda/quantised_tiles.cu"
#include "gpu/cuda/quantised_vectors.cu"
#include "gpu/cuda/token_steps.cu"
// NOLINTEND(bugprone-suspicious-include)
