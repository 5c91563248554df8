#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "tools/synth/shapes.h"

namespace numoe::tools {

/// A value of the key "expert_gating_func".
inline constexpr size_t kSigmoidGating = 2;

/// Of every published model that has several.
inline constexpr size_t kPublishedStreams = 4;

struct AttentionShape {
  size_t heads;
  size_t kv_heads;
  size_t head_size;
  bool has_biases = false;
  bool has_gate = false;  ///< Each head's query rows are followed by as many that gate its output.
  bool keys_are_values = false;
  float query_gain = 1;
  bool has_head_norms = true;
};

struct LatentAttentionShape {
  size_t heads;
  size_t query_rank;  ///< 0 if queries come straight from the input.
  size_t latent_rank;
  size_t plain_size;  ///< Of a key head, the part that does not rotate.
  size_t rotary_size;
  size_t value_size;
};

struct CompressedAttentionShape {
  size_t heads;
  size_t head_size;
  size_t query_rank;
  size_t output_groups;
  size_t output_rank;
  size_t index_heads;
  size_t index_size;
};

/// Writes the keys whose names start with the architecture's.
class ShapeKeys {
 public:
  /// Starts with the keys that name the model and give its `sizes`.
  ShapeKeys(RandomModel& model, const std::string& architecture, const std::string& title,
            const ShapeSizes& sizes);

  void add_counts(std::initializer_list<std::pair<const char*, size_t>> counts) const;
  void add_floats(std::initializer_list<std::pair<const char*, double>> floats) const;
  void add_flag(const char* key, bool value) const { writer_.add_flag(prefix_ + key, value); }
  void add_flags(const char* key, const std::vector<bool>& values) const {
    writer_.add_flags(prefix_ + key, values);
  }
  void add_integers(const char* key, const std::vector<int32_t>& values) const {
    writer_.add_integers(prefix_ + key, values);
  }
  void add_wide_counts(const char* key, const std::vector<uint64_t>& values) const {
    writer_.add_wide_counts(prefix_ + key, values);
  }
  void add_text(const char* key, const std::string& value) const { writer_.add_string(prefix_ + key, value); }
  /// For a model with hyper-connections, whose SwiGLUs are clamped too.
  void add_hyper_connections(size_t blocks) const;
  void add_attention(const AttentionShape& shape) const;
  /// Mainline's form describes the cache as one head, and gives the real head sizes in keys of their own.
  void add_latent_attention(const LatentAttentionShape& shape, const ShapeSizes& sizes) const;
  void add_yarn(double factor, size_t original_context) const;

 private:
  gguf::Writer& writer_;
  std::string prefix_;
};

/// Adds the tensors of one layer, whose input and output have `width` values.
class LayerParts {
 public:
  LayerParts(RandomModel& model, size_t index, size_t width)
      : model_(model), prefix_("blk." + std::to_string(index) + "."), width_(width) {}
  /// For the tensors outside all layers.
  LayerParts(RandomModel& model, size_t width) : model_(model), width_(width) {}

  [[nodiscard]] LayerParts with_width(size_t width) const {
    LayerParts parts = *this;
    parts.width_ = width;
    return parts;
  }

  // These take a tensor's name with its ending.
  void add_constant(const std::string& name, size_t size, float value) const {
    model_.add_constant(prefix_ + name, size, value);
  }
  void add_values(const std::string& name, std::vector<float> values,
                  std::optional<gguf::Shape> shape = {}) const {
    model_.add_values(prefix_ + name, std::move(values), shape);
  }
  void add_matrix(const std::string& name, gguf::Shape shape) const {
    model_.add_matrix(prefix_ + name, shape);
  }
  void add_f32_matrix(const std::string& name, gguf::Shape shape) const {
    model_.add_f32_matrix(prefix_ + name, shape);
  }
  void add_norm(const std::string& name, float gain = 1) const { add_constant(name, width_, gain); }

  void add_choices(const std::string& name, gguf::Shape shape, size_t limit) const {
    model_.add_choices(prefix_ + name, shape, limit);
  }
  /// Unless it `writes`, it is the way out of the streams.
  void add_hyper_connection(const std::string& name, bool writes = true) const;
  void add_attention(const AttentionShape& shape) const;
  /// In mainline llama.cpp's form, with the up-projections of keys and values apart.
  void add_latent_attention(const LatentAttentionShape& shape) const;
  /// A `ratio` of 0 has no compressor, and one of 4 an indexer too.
  void add_compressed_attention(const CompressedAttentionShape& shape, size_t ratio) const;
  void add_indexer(size_t query_rank, size_t heads, size_t head_size) const;
  void add_dense_ffn(size_t hidden) const { add_gated_ffn("", hidden, 1); }
  void add_shared_expert(size_t hidden) const { add_gated_ffn("_shexp", hidden, 1); }
  void add_router(size_t experts) const { add_f32_matrix("ffn_gate_inp.weight", {width_, experts}); }
  void add_experts(size_t hidden, size_t experts) const { add_gated_ffn("_exps", hidden, experts); }

 private:
  void add_gated_ffn(const std::string& suffix, size_t hidden, size_t experts) const;

  RandomModel& model_;
  std::string prefix_;
  size_t width_;
};

/// Negative, so that states fade: the first head's within a token or two, the last one's within hundreds.
std::vector<float> decay_rates(size_t heads);

/// Adds the tokenizer, the embedding, each layer by `add_layer`, and an output matrix of its own. A model
/// without `final_norms` must add its own ways out of the residual, and its MTP block's norm of the state.
void add_transformer(RandomModel& model, const ShapeSizes& sizes, size_t width,
                     FunctionRef<void(const LayerParts& layer, size_t index)> add_layer,
                     bool final_norms = true);

}  // namespace numoe::tools
