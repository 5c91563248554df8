#include "engine/gguf/model_file.h"

#include <xxhash.h>

#include "base/error.h"
#include "engine/gguf/shard_name.h"

namespace numoe::gguf {
namespace {

namespace fs = std::filesystem;

Header read_shard(const ShardName& name, size_t number) {
  const std::string path = name.sibling(number);
  if (!fs::exists(path)) {
    throw Error("shard {} of {} is missing: '{}'; download it into the same folder", number, name.count,
                path);
  }
  Header header = read_header(File(path, File::Mode::kRead));
  const auto index = header.metadata.get<int64_t>("split.no");
  const auto count = header.metadata.get<int64_t>("split.count");
  if (index != static_cast<int64_t>(number) - 1 || count != static_cast<int64_t>(name.count)) {
    throw Error("'{}' is really shard {} of {}; restore its name or download it again", path,
                static_cast<uint64_t>(index) + 1, count);
  }
  return header;
}

}  // namespace

ModelFile::ModelFile(const fs::path& path) {
  Header header = read_header(File(path, File::Mode::kRead));
  const auto count = header.metadata.get_or<int64_t>("split.count", 1);
  if (count <= 1) {
    metadata_ = std::move(header.metadata);
    add_shard(path, std::move(header.tensors));
    return;
  }

  const std::optional<ShardName> name = ShardName::parse(path);
  if (!name || name->count == 0) {
    throw Error(
        "'{0}' is one of {1} shards, which are found by name; call them NAME-00001-of-{1:05}.gguf and so on",
        path.string(), count);
  }
  for (size_t number = 1; number <= name->count; ++number) {
    header = read_shard(*name, number);
    if (number == 1) metadata_ = std::move(header.metadata);
    add_shard(name->sibling(number), std::move(header.tensors));
  }
  if (const auto expected = metadata_.get<int64_t>("split.tensors.count"); expected != std::ssize(tensors_)) {
    throw Error("the shards of '{}' hold {} tensors instead of {}; download them all from one upload",
                this->name(), tensors_.size(), expected);
  }
}

void ModelFile::add_shard(const fs::path& path, std::vector<TensorInfo> tensors) {
  for (TensorInfo& tensor : tensors) {
    tensor.shard = paths_.size();
    if (!tensors_.emplace(tensor.name, tensor).second) {
      throw Error("'{}' repeats tensor '{}'; download the model again", path.string(), tensor.name);
    }
  }
  paths_.push_back(path);
}

uint64_t ModelFile::weight_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [name, tensor] : tensors_) bytes += tensor.bytes();
  return bytes;
}

std::vector<TypeShare> ModelFile::types_by_bytes() const {
  std::map<std::string_view, uint64_t> bytes;
  for (const auto& [name, tensor] : tensors_) bytes[tensor.type->name] += tensor.bytes();
  std::vector<TypeShare> shares;
  shares.reserve(bytes.size());
  for (const auto& [type, size] : bytes) shares.push_back({type, size});
  std::ranges::stable_sort(shares, std::greater(), &TypeShare::bytes);
  return shares;
}

uint64_t ModelFile::parameter_count() const {
  uint64_t count = 0;
  for (const auto& [name, tensor] : tensors_) count += tensor.shape.depth() * tensor.shape.all_rows();
  return count;
}

uint64_t ModelFile::fingerprint() const {
  // Each may cost a seek.
  constexpr size_t kMostSamples = 64;
  constexpr uint64_t kSampleBytes = 4096;
  std::vector<uint64_t> header_bytes;
  for (const std::filesystem::path& path : paths_)
    header_bytes.push_back(std::min<uint64_t>(std::filesystem::file_size(path), kMostHeaderBytes));
  for (const auto& [name, tensor] : tensors_)
    header_bytes[tensor.shard] = std::min(header_bytes[tensor.shard], tensor.offset);

  std::string bytes;
  const auto add = [&](size_t shard, uint64_t first, uint64_t count) {
    bytes.resize(bytes.size() + count);
    File(paths_[shard], File::Mode::kRead)
        .read_at(first, std::as_writable_bytes(std::span(bytes).last(count)));
  };
  for (size_t shard = 0; shard < paths_.size(); ++shard) add(shard, 0, header_bytes[shard]);
  for (size_t index = 0; const auto& [name, tensor] : tensors_) {
    const uint64_t count = std::min(tensor.bytes(), kSampleBytes);
    if (index++ % ceil_div(tensors_.size(), kMostSamples) == 0)
      add(tensor.shard, tensor.offset + (tensor.bytes() - count) / 2, count);
  }
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace numoe::gguf
