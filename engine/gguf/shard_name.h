#pragma once

#include <optional>
#include <string>

namespace numoe::gguf {

/// The name of one file of a split model: STEM-00001-of-00003.gguf.
struct ShardName {
  std::string stem;
  size_t number;  ///< From 1.
  size_t count;

  static std::optional<ShardName> parse(const std::string& path);
  [[nodiscard]] std::string sibling(size_t other_number) const;
};

}  // namespace numoe::gguf
