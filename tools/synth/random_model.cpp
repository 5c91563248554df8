#include "tools/synth/random_model.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "coordinator/tokenizer/token_table.h"
#include "coordinator/tokenizer/unicode.h"
#include "kernels/formats/random_rows.h"

namespace numoe::tools {
namespace {

/// A row is a random stretch of a pool of ready blocks, so that writing runs at the speed of the disk.
constexpr size_t kPoolValues = size_t{1} << 22;

/// A product with inputs near 1 gives outputs near `gain`.
float deviation_for(const gguf::Shape& shape, float gain) {
  return gain / std::sqrt(static_cast<float>(shape.depth()));
}

}  // namespace

void RandomModel::add_tokenizer(size_t size) {
  constexpr size_t kBytes = 256;
  std::vector<std::string> tokens;
  std::vector<std::string> merges;
  for (size_t byte = 0; byte < kBytes; ++byte)
    tokens.push_back(coordinator::byte_level_symbol(static_cast<unsigned char>(byte)));
  // Each further token is an earlier one followed by a lower-case letter.
  for (size_t index = 0; tokens.size() + 1 < size; ++index) {
    const std::string stem = tokens[index / 26];
    const auto letter = static_cast<char>('a' + index % 26);
    merges.push_back(stem + ' ' + letter);
    tokens.push_back(stem + letter);
  }
  std::vector<int32_t> types(tokens.size(), static_cast<int32_t>(coordinator::TokenType::kNormal));
  tokens.emplace_back("<|endoftext|>");
  types.push_back(static_cast<int32_t>(coordinator::TokenType::kControl));

  writer_.add_string("tokenizer.ggml.model", "gpt2");
  writer_.add_string("tokenizer.ggml.pre", "glm4");
  writer_.add_strings("tokenizer.ggml.tokens", tokens);
  writer_.add_integers("tokenizer.ggml.token_type", types);
  writer_.add_strings("tokenizer.ggml.merges", merges);
  writer_.add_count("tokenizer.ggml.bos_token_id", size - 1);
  writer_.add_count("tokenizer.ggml.eos_token_id", size - 1);
  writer_.add_flag("tokenizer.ggml.add_bos_token", false);
}

// Weak branches leave a token's own embedding, not its context's average, to choose its experts.
void RandomModel::add_matrix(const std::string& name, gguf::Shape shape) {
  add_random(name, shape, mix_.format_for(name, shape.depth(), layers_), deviation_for(shape, 0.5F));
}

void RandomModel::add_f32_matrix(const std::string& name, gguf::Shape shape) {
  add_random(name, shape, kernels::kF32Format, deviation_for(shape, 1));
}

void RandomModel::add_values(const std::string& name, std::vector<float> values,
                             std::optional<gguf::Shape> shape) {
  const gguf::Shape extents = shape.value_or(values.size());
  writer_.add_tensor(name, extents, kernels::kF32Format,
                     [values = std::move(values)](uint64_t row, std::span<std::byte> stored) {
                       std::memcpy(stored.data(), &values[row * stored.size() / sizeof(float)],
                                   stored.size());
                     });
}

void RandomModel::add_choices(const std::string& name, gguf::Shape shape, size_t limit) {
  constexpr uint32_t kI32 = 26;
  std::vector<int32_t> all(limit);
  std::iota(all.begin(), all.end(), 0);
  writer_.add_tensor(name, shape, *gguf::find_tensor_type(kI32),
                     [this, all](uint64_t /*row*/, std::span<std::byte> stored) mutable {
                       for (size_t i = 0; i < stored.size() / sizeof(int32_t); ++i)
                         std::swap(all[i], all[i + random_() % (all.size() - i)]);
                       std::memcpy(stored.data(), all.data(), stored.size());
                     });
}

void RandomModel::add_random(const std::string& name, gguf::Shape shape, const kernels::WeightFormat& format,
                             float deviation) {
  std::vector<std::byte>& pool = pools_[{&format, deviation}];
  if (pool.empty()) pool = kernels::random_rows(format, 1, kPoolValues, deviation, random_);
  writer_.add_tensor(name, shape, format,
                     [this, &pool, &format](uint64_t /*row*/, std::span<std::byte> stored) {
                       const size_t prefix = format.row_prefix_bytes;
                       const size_t starts = (pool.size() - stored.size()) / format.block_bytes;
                       std::memcpy(stored.data(), pool.data(), prefix);
                       std::memcpy(&stored[prefix], &pool[prefix + random_() % starts * format.block_bytes],
                                   stored.size() - prefix);
                     });
}

}  // namespace numoe::tools
