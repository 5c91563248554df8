#include "engine/gguf/shard_name.h"

#include <fmt/format.h>

#include <cstdio>
#include <string_view>

namespace numoe::gguf {

std::optional<ShardName> ShardName::parse(const std::string& path) {
  constexpr size_t kEndingLength = std::string_view("-00001-of-00003.gguf").size();
  if (path.size() < kEndingLength) return std::nullopt;
  ShardName name{path.substr(0, path.size() - kEndingLength), 0, 0};
  const bool has_numbers =
      std::sscanf(&path[name.stem.size()], "-%5zu-of-%5zu", &name.number, &name.count) == 2;
  if (!has_numbers || name.sibling(name.number) != path) return std::nullopt;
  return name;
}

std::string ShardName::sibling(size_t other_number) const {
  return fmt::format("{}-{:05}-of-{:05}.gguf", stem, other_number, count);
}

}  // namespace numoe::gguf
