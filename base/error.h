#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace numoe {

/// A fault that the user can cure. Its message names the cause, then the cure.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}

  /// Without the cure, for a caller that knows a better one.
  [[nodiscard]] std::string_view cause() const {
    const std::string_view message = what();
    return message.substr(0, message.rfind("; "));
  }
};

inline std::string errno_text() { return std::generic_category().message(errno); }

}  // namespace numoe
