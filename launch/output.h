#pragma once

#include <cstdio>
#include <string_view>

#include "base/error.h"

namespace numoe::launch {

/// Writes to standard output at once.
inline void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output: {}; free some space or redirect it elsewhere",
                errno_text());
  }
}

}  // namespace numoe::launch
