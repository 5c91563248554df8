#pragma once

#include <filesystem>
#include <string>

#include "launch/options/options.h"

namespace numoe::launch {

/// Fetches the model first if it is named on the hub and not yet here.
std::filesystem::path model_path(const ModelChoice& model);

/// The files that a command reads, and so must not write.
std::vector<std::string> input_paths(const ModelChoice& model, const EngineOptions& engine,
                                     const PromptChoice& prompt = {});

/// The prompt's file, as it is.
std::string read_prompt_bytes(const PromptChoice& prompt);

/// A file's text is the same with or without a byte-order mark, CRLF line ends and a final newline.
std::string prompt_text(const PromptChoice& prompt);

/// UTF-8, without a byte-order mark, carriage returns before newlines, or a final newline.
std::string read_text_file(const std::string& path, size_t most_bytes);

}  // namespace numoe::launch
