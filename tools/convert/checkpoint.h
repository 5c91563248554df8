#pragma once

#include <nlohmann/json.hpp>

#include <cmath>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "coordinator/json.h"
#include "gguf/format.h"
#include "gguf/writer.h"
#include "kernels/formats/weight_format.h"

namespace numoe::tools {

using Json = nlohmann::json;

/// What keeps a checkpoint from being converted. Whoever catches it adds the checkpoint's name and the cure.
class Unconvertible : public Error {
 public:
  using Error::Error;
};

inline std::string read_small_file(const std::filesystem::path& path) {
  return File(path, File::Mode::kRead).read_to_end(256 * kMiB);
}

/// `source` is for messages.
inline Json parse_checkpoint_json(std::string_view text, const std::filesystem::path& source) {
  constexpr size_t kMostValues = 1 << 22;
  try {
    coordinator::require_json(text, kMostValues, kMostValues);
  } catch (const Error& cause) {
    throw Unconvertible("'{}' is damaged: {}", source.filename().string(), cause.cause());
  }
  return Json::parse(text);
}

inline Json read_checkpoint_json(const std::filesystem::path& path) {
  return parse_checkpoint_json(read_small_file(path), path);
}

/// The library would cut a fraction, and casts any other number unchecked.
inline uint64_t whole_number(const Json& value) {
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number >= 0x1p53 || number != std::floor(number))
    throw Unconvertible("it has {:.40} in place of a size or an index", value.dump(-1, ' ', true));
  return static_cast<uint64_t>(number);
}

/// Treats null as absent, as transformers does.
template <typename Value>
Value value_or(const Json& object, const std::string& key, Value fallback) {
  return object.contains(key) && !object[key].is_null() ? object[key].get<Value>() : std::move(fallback);
}

/// What the tensors' conversion needs to know of config.json.
struct Architecture {
  size_t vocabulary_size;
  size_t head_size;
  bool pairs_adjacent;  ///< GGUF files of this family reorder the rows of Q and K for it.
};

/// Adds the hyper-parameters.
Architecture convert_config(const Json& config, gguf::Writer& writer);

/// Adds the sampling that generation_config.json recommends.
void convert_sampling(const Json& generation, gguf::Writer& writer);

void convert_tokenizer(const std::filesystem::path& folder, size_t vocabulary_size, gguf::Writer& writer);

/// A floating-point tensor in a safetensors file.
struct SafeTensor {
  std::shared_ptr<const File> file;
  std::string type;   ///< F32, F16 or BF16.
  gguf::Shape shape;  ///< In GGUF's order, the reverse of the file's.
  uint64_t offset = 0;

  void read_row(uint64_t row, std::span<float> values) const;
};

std::map<std::string, SafeTensor> read_safetensors(const std::vector<std::filesystem::path>& paths);

/// Adds a checkpoint's tensors under their GGUF names. Each must have a place, or the file would run wrongly.
void convert_tensors(std::map<std::string, SafeTensor> tensors, const Architecture& architecture,
                     const kernels::WeightFormat& matrix_format, gguf::Writer& writer);

}  // namespace numoe::tools
