#pragma once

#include <map>
#include <optional>
#include <random>
#include <string>

#include "gguf/writer.h"
#include "tools/synth/mix.h"

namespace numoe::tools {

/// Of "general.name", which tells such a file from a real model.
inline constexpr std::string_view kRandomModelNameEnd = " shape, random weights";

/// A GGUF file in the making, whose weights are random yet keep activations near 1 and spread tokens over
/// experts.
class RandomModel {
 public:
  RandomModel(const Mix& mix, uint64_t seed) : mix_(mix), random_(seed) {}

  gguf::Writer& writer() { return writer_; }

  /// A mix needs it before the first matrix.
  void set_layers(size_t layers) { layers_ = layers; }
  /// A byte-level vocabulary that can spell any text.
  void add_tokenizer(size_t size);
  /// If it is `tied`, it is the output matrix too.
  void add_embedding(const std::string& name, gguf::Shape shape, float deviation = 1, bool tied = false) {
    add_random(name, shape, mix_.format_for(tied ? "output.weight" : name, shape.depth(), layers_),
               deviation);
  }
  void add_matrix(const std::string& name, gguf::Shape shape);
  /// For routers and the other small matrices that published files leave in F32.
  void add_f32_matrix(const std::string& name, gguf::Shape shape);
  void add_constant(const std::string& name, size_t size, float value) {
    add_values(name, std::vector<float>(size, value));
  }
  /// Without a shape, it is one row.
  void add_values(const std::string& name, std::vector<float> values, std::optional<gguf::Shape> shape = {});
  /// Each row has different numbers below the `limit`.
  void add_choices(const std::string& name, gguf::Shape shape, size_t limit);

 private:
  void add_random(const std::string& name, gguf::Shape shape, const kernels::WeightFormat& format,
                  float deviation);

  Mix mix_;
  size_t layers_ = 0;
  std::mt19937_64 random_;
  std::map<std::pair<const kernels::WeightFormat*, float>, std::vector<std::byte>> pools_;
  gguf::Writer writer_;
};

}  // namespace numoe::tools
