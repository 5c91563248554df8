#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "engine/gguf/header.h"

namespace numoe::gguf {

struct TypeShare {
  std::string_view type;
  uint64_t bytes;
};

/// A model in one GGUF file or in several shards.
class ModelFile {
 public:
  /// Any shard of a split model stands for all of it.
  explicit ModelFile(const std::filesystem::path& path);

  /// The first file's path, for messages.
  [[nodiscard]] std::string name() const { return paths_.front(); }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const std::map<std::string, TensorInfo>& tensors() const { return tensors_; }
  [[nodiscard]] uint64_t weight_bytes() const;
  /// The largest first.
  [[nodiscard]] std::vector<TypeShare> types_by_bytes() const;
  [[nodiscard]] uint64_t parameter_count() const;
  /// A hash of the headers and of samples of the tensors, by which copies of a model are told from other
  /// files.
  [[nodiscard]] uint64_t fingerprint() const;

  void override_key(const std::string& key, Value value) { metadata_.assign(key, std::move(value)); }

  /// Opened on demand, since a model can have more shards than a process may keep open.
  [[nodiscard]] File open_shard(const TensorInfo& tensor) const {
    return {paths_[tensor.shard], File::Mode::kRead};
  }

 private:
  void add_shard(const std::filesystem::path& path, std::vector<TensorInfo> tensors);

  Metadata metadata_{""};
  std::vector<std::filesystem::path> paths_;
  std::map<std::string, TensorInfo> tensors_;
};

}  // namespace numoe::gguf
