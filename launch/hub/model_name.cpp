#include "launch/hub/model_name.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "engine/gguf/shard_name.h"

namespace numoe::launch {
namespace {

bool is_name(std::string_view part) {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !part.empty() && !part.starts_with('.') && std::ranges::all_of(part, is_allowed);
}

/// "F16" is no word of "a-BF16.gguf", nor "Q4_K" of "a-Q4_K_M.gguf".
bool has_word(const std::string& path, const std::string& word) {
  const std::string text = "/" + ascii_lowercase(path) + "/";
  const std::string wanted = ascii_lowercase(word);
  for (size_t at = text.find(wanted, 1); at != std::string::npos; at = text.find(wanted, at + 1)) {
    const char after = text[at + wanted.size()];
    if (std::isalnum(static_cast<unsigned char>(text[at - 1])) == 0 &&
        (after == '-' || after == '.' || after == '/'))
      return true;
  }
  return false;
}

std::vector<std::string> with_word(std::vector<std::string> paths, const std::string& word) {
  std::erase_if(paths, [&](const std::string& path) { return !has_word(path, word); });
  return paths;
}

}  // namespace

ModelName ModelName::parse(const std::string& text) {
  const size_t colon = text.find(':');
  ModelName name{text.substr(0, colon), colon == std::string::npos ? "" : text.substr(colon + 1)};
  const size_t slash = name.repository.find('/');
  if (slash == std::string::npos || !is_name(name.repository.substr(0, slash)) ||
      !is_name(name.repository.substr(slash + 1))) {
    throw Error("'{}' does not name a model on Hugging Face; write OWNER/NAME or OWNER/NAME:QUANT", text);
  }
  return name;
}

std::vector<std::string> ModelName::matches(const std::vector<std::string>& paths) const {
  std::vector<std::string> models = gguf_models(paths);
  if (std::ranges::count(models, quantization) != 0) return {quantization};
  if (!quantization.empty()) return with_word(models, quantization);
  for (const char* preferred : {"Q8_0", "BF16", "F16", "F32", "Q4_K_M"}) {
    if (std::vector<std::string> found = with_word(models, preferred); !found.empty()) return found;
  }
  return models;
}

std::vector<std::string> gguf_models(std::vector<std::string> paths) {
  std::erase_if(paths, [](const std::string& path) {
    const auto shard = gguf::ShardName::parse(path);
    return !path.ends_with(".gguf") || has_word(path, "mmproj") || (shard && shard->number != 1);
  });
  return paths;
}

std::vector<std::string> files_of_model(const std::string& first) {
  std::vector<std::string> paths{first};
  if (const auto shard = gguf::ShardName::parse(first)) {
    for (size_t number = 2; number <= shard->count; ++number) paths.push_back(shard->sibling(number));
  }
  return paths;
}

}  // namespace numoe::launch
