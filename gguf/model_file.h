#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"
#include "gguf/header.h"

namespace numoe::gguf {

/// The name of one file of a split model: STEM-00001-of-00003.gguf.
struct ShardName {
  std::string stem;
  size_t number;  ///< From 1.
  size_t count;

  static std::optional<ShardName> parse(const std::string& path);
  [[nodiscard]] std::string sibling(size_t other_number) const;
};

Error changed_while_loading(const std::filesystem::path& path);

struct TypeShare {
  std::string_view type;
  uint64_t bytes;
};

/// A model in one GGUF file or in several shards, as they were when their headers were read.
class ModelFile {
 public:
  /// Any shard of a split model stands for all of it.
  explicit ModelFile(const std::filesystem::path& path);

  /// The first file's path, for messages.
  [[nodiscard]] std::string name() const { return shards_.front().path; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const std::map<std::string, TensorInfo>& tensors() const { return tensors_; }
  [[nodiscard]] bool has_tensor_starting_with(const std::string& prefix) const {
    const auto next = tensors_.lower_bound(prefix);
    return next != tensors_.end() && next->first.starts_with(prefix);
  }
  [[nodiscard]] uint64_t weight_bytes() const;
  /// The largest first.
  [[nodiscard]] std::vector<TypeShare> types_by_bytes() const;
  [[nodiscard]] uint64_t parameter_count() const;
  /// A hash of the headers and of samples of the tensors, by which copies of a model are told from other
  /// files. Saved slots hold it, so the way to work it out must not change.
  [[nodiscard]] uint64_t fingerprint() const;
  /// A hash that is equal for two readers on one host only if they have the same files, unchanged.
  [[nodiscard]] uint64_t version() const;
  /// A hash of the files' sizes and modification times, which a faithful copy keeps.
  [[nodiscard]] uint64_t sizes_and_times() const;

  void override_key(const std::string& key, Value value) { metadata_.assign(key, std::move(value)); }

  [[nodiscard]] size_t shard_count() const { return shards_.size(); }
  [[nodiscard]] uint64_t shard_bytes(size_t shard) const { return shards_[shard].version.size; }
  /// Lends the open file to `read`, and throws an Error if what it read may be of another version than the
  /// header. Files are opened on demand, since a model can have more than a process may keep open.
  void read_shard(size_t shard, FunctionRef<void(const File&)> read) const;

 private:
  struct Shard {
    std::filesystem::path path;
    File::Version version;
  };

  void add_shard(const Shard& shard, std::vector<TensorInfo> tensors);
  void add_shards(const std::filesystem::path& any_path, int64_t count);

  Metadata metadata_{""};
  std::vector<Shard> shards_;
  std::map<std::string, TensorInfo> tensors_;
};

}  // namespace numoe::gguf
