#pragma once

// The names that llama.cpp's users type, and that the description of our options lacks.

#include <string>
#include <string_view>

namespace numoe::launch {

/// Why an option of llama.cpp or ik_llama.cpp does nothing in a command that lacks it. Empty for any other.
std::string_view why_without_effect(std::string_view option);
/// CLI11 has no long names with one dash. Any other word stays as it is.
std::string long_form_of(const std::string& word);

inline constexpr std::string_view kVariablePrefix = "LLAMA_ARG_";
/// The option that a variable with that prefix stands for.
std::string option_of_variable(const std::string& variable);

}  // namespace numoe::launch
