#pragma once

#include <string_view>
#include <vector>

#include "base/function_ref.h"

namespace numoe::coordinator {

/// The levels of `reasoning_effort` that a model knows. Clients name more, and some templates refuse those.
class Efforts {
 public:
  Efforts() = default;
  explicit Efforts(FunctionRef<bool(std::string_view)> knows);

  /// The higher one of two that are as near. A word that is no level comes back as it is.
  [[nodiscard]] std::string_view nearest(std::string_view effort) const;

 private:
  std::vector<int> known_;  ///< From the highest down.
};

}  // namespace numoe::coordinator
