#pragma once

#include <cstdlib>
#include <string>

namespace numoe {

/// An empty variable counts as unset.
inline std::string environment_or(const char* variable, const std::string& fallback) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : fallback;
}

/// Leaves alone what the user has set.
inline void set_default(const char* variable, const char* value) { setenv(variable, value, /*replace=*/0); }

}  // namespace numoe
