#pragma once

#include <cstddef>

namespace numoe::engine {

struct DrafterTraits {
  size_t vocabulary_size;  ///< Padding may make it differ from the model's.
  bool forgets;            ///< It can take back only the tokens that were revocable.
};

}  // namespace numoe::engine
