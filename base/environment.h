#pragma once

#include <cstdlib>
#include <string>

namespace numoe {

/// An empty variable counts as unset.
inline std::string environment_or(const char* variable, const std::string& fallback) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : fallback;
}

}  // namespace numoe
