#pragma once

#include <random>
#include <vector>

namespace numoe::testing {

using Floats = std::vector<float>;

inline Floats random_floats(size_t count, float limit, size_t seed = 0) {
  std::mt19937 random(count + seed);
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution(-limit, limit)(random);
  return values;
}

}  // namespace numoe::testing
