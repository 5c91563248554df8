#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace numoe::tools {

/// Brings a model from the hub into the cache folder, converting it if it comes only as safetensors.
/// Returns the path of its first GGUF file.
std::filesystem::path pull(const std::string& name);

/// Empty if the model is not in the cache folder. It needs no network.
std::optional<std::filesystem::path> find_pulled(const std::string& name);

/// As `pull`, but without the network if the model is already there.
std::filesystem::path find_or_pull(const std::string& name);

}  // namespace numoe::tools
