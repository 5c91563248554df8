#pragma once

#include <string>
#include <utility>
#include <vector>

namespace numoe::launch {

struct PresetSection {
  std::string name;  ///< "*" for what all models share.
  std::vector<std::pair<std::string, std::string>> values = {};
};

/// Reads llama.cpp's INI form, which INI libraries refuse: sections may be empty, keys may repeat, and a
/// comment may follow a value. Throws an Error that names a faulty line.
std::vector<PresetSection> read_preset_file(const std::string& path);

}  // namespace numoe::launch
