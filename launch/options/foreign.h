#pragma once

#include <string_view>

namespace numoe::launch {

/// Why an option of llama.cpp or ik_llama.cpp does nothing in a command that lacks it. Empty for any other.
std::string_view why_without_effect(std::string_view option);

}  // namespace numoe::launch
