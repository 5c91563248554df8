#pragma once

// Options that come from elsewhere than the command line: from variables, and from presets.

#include <span>

#include "launch/options/describe.h"

namespace numoe::launch {

/// As it was typed, and why.
using UnusedOptions = std::vector<std::pair<std::string, std::string_view>>;
/// One line for all, unless -v is among them.
std::vector<std::string> describe_unused(const UnusedOptions& unused);

/// Groups words in which every option has its long form, or a single letter.
Settings settings_in(const CLI::App& command, std::span<const std::string> words);
/// From the LLAMA_ARG_ variables. They may be meant for a server, so only that refuses an unknown one.
Settings read_environment(const CLI::App& command, UnusedOptions& unused);

}  // namespace numoe::launch
