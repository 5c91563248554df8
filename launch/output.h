#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace numoe::launch {

using InputPaths = const std::vector<std::string>&;

/// Writes to standard output at once.
void print_result(std::string_view text);

/// Throws an Error if `output` is one of the inputs, by whatever name, or is named like a model.
void protect_inputs(const std::filesystem::path& output, InputPaths inputs);
/// The same, and so that a long run does not end in a file that cannot be written. An empty path passes.
void require_writable(const std::filesystem::path& output, InputPaths inputs);

}  // namespace numoe::launch
