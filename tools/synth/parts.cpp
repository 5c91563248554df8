#include "tools/synth/parts.h"

#include <cmath>

namespace numoe::tools {

ShapeKeys::ShapeKeys(RandomModel& model, const std::string& architecture, const std::string& title,
                     const ShapeSizes& sizes)
    : writer_(model.writer()), prefix_(architecture + ".") {
  model.set_layers(sizes.layers + sizes.draft_layers);
  writer_.add_string("general.architecture", architecture);
  writer_.add_string("general.name", title + std::string(kRandomModelNameEnd));
  add_counts({{"block_count", sizes.layers + sizes.draft_layers},
              {"expert_count", sizes.experts},
              {"expert_used_count", sizes.active_experts}});
}

void ShapeKeys::add_counts(std::initializer_list<std::pair<const char*, size_t>> counts) const {
  for (const auto& [key, count] : counts) writer_.add_count(prefix_ + key, count);
}

void ShapeKeys::add_floats(std::initializer_list<std::pair<const char*, double>> floats) const {
  for (const auto& [key, value] : floats) writer_.add_float(prefix_ + key, value);
}

void ShapeKeys::add_hyper_connections(size_t blocks) const {
  add_counts({{"hyper_connection.count", kPublishedStreams}, {"hyper_connection.sinkhorn_iterations", 20}});
  add_floats({{"hyper_connection.epsilon", 1e-6}});
  for (const char* key : {"swiglu_clamp_exp", "swiglu_clamp_shexp"})
    writer_.add_floats(prefix_ + key, std::vector<float>(blocks, 10));
}

void ShapeKeys::add_attention(const AttentionShape& shape) const {
  add_counts({{"attention.head_count", shape.heads},
              {"attention.head_count_kv", shape.kv_heads},
              {"attention.key_length", shape.head_size},
              {"attention.value_length", shape.head_size}});
}

void ShapeKeys::add_latent_attention(const LatentAttentionShape& shape, const ShapeSizes& sizes) const {
  add_counts({{"vocab_size", sizes.vocabulary},
              {"attention.head_count", shape.heads},
              {"attention.q_lora_rank", shape.query_rank},
              {"attention.kv_lora_rank", shape.latent_rank},
              {"attention.key_length", shape.latent_rank + shape.rotary_size},
              {"attention.value_length", shape.latent_rank},
              {"attention.key_length_mla", shape.plain_size + shape.rotary_size},
              {"attention.value_length_mla", shape.value_size},
              {"rope.dimension_count", shape.rotary_size}});
}

void ShapeKeys::add_yarn(double factor, size_t original_context) const {
  add_text("rope.scaling.type", "yarn");
  add_floats({{"rope.scaling.factor", factor}});
  add_counts({{"rope.scaling.original_context_length", original_context}});
}

// Each stream mostly keeps itself, or all would soon be their mean.
void LayerParts::add_hyper_connection(const std::string& name, bool writes) const {
  std::vector<float> biases(kPublishedStreams * (writes ? 2 + kPublishedStreams : 1));
  for (size_t own = 2 * kPublishedStreams; own < biases.size(); own += kPublishedStreams + 1) biases[own] = 4;
  add_f32_matrix(name + "_fn.weight", {kPublishedStreams * width_, biases.size()});
  add_values(name + "_base.weight", biases);
  add_constant(name + "_scale.weight", writes ? 3 : 1, 1);
}

void LayerParts::add_attention(const AttentionShape& shape) const {
  const auto add_projection = [&](const std::string& name, size_t heads) {
    add_matrix(name + ".weight", {width_, heads * shape.head_size});
    if (shape.has_biases) add_constant(name + ".bias", heads * shape.head_size, 0);
  };
  add_projection("attn_q", shape.has_gate ? 2 * shape.heads : shape.heads);
  add_projection("attn_k", shape.kv_heads);
  if (!shape.keys_are_values) add_projection("attn_v", shape.kv_heads);
  if (shape.has_head_norms) {
    add_constant("attn_q_norm.weight", shape.head_size, shape.query_gain);
    add_constant("attn_k_norm.weight", shape.head_size, 1);
  }
  add_matrix("attn_output.weight", {shape.heads * shape.head_size, width_});
}

void LayerParts::add_latent_attention(const LatentAttentionShape& shape) const {
  const size_t query_rows = shape.heads * (shape.plain_size + shape.rotary_size);
  if (shape.query_rank == 0) {
    add_matrix("attn_q.weight", {width_, query_rows});
  } else {
    add_matrix("attn_q_a.weight", {width_, shape.query_rank});
    add_constant("attn_q_a_norm.weight", shape.query_rank, 1);
    add_matrix("attn_q_b.weight", {shape.query_rank, query_rows});
  }
  add_matrix("attn_kv_a_mqa.weight", {width_, shape.latent_rank + shape.rotary_size});
  add_constant("attn_kv_a_norm.weight", shape.latent_rank, 1);
  add_matrix("attn_k_b.weight", {shape.plain_size, shape.latent_rank, shape.heads});
  add_matrix("attn_v_b.weight", {shape.latent_rank, shape.value_size, shape.heads});
  add_matrix("attn_output.weight", {shape.heads * shape.value_size, width_});
}

void LayerParts::add_compressed_attention(const CompressedAttentionShape& shape, size_t ratio) const {
  const auto add_compressor = [&](const std::string& name, size_t size) {
    const size_t columns = ratio == 4 ? 2 * size : size;
    add_matrix(name + "_kv.weight", {width_, columns});
    add_matrix(name + "_gate.weight", {width_, columns});
    add_f32_matrix(name + "_ape.weight", {columns, ratio});
    add_constant(name + "_norm.weight", size, 1);
  };
  const size_t all_heads = shape.heads * shape.head_size;
  add_matrix("attn_q_a.weight", {width_, shape.query_rank});
  add_constant("attn_q_a_norm.weight", shape.query_rank, 1);
  add_matrix("attn_q_b.weight", {shape.query_rank, all_heads});
  add_matrix("attn_kv.weight", {width_, shape.head_size});
  add_constant("attn_kv_a_norm.weight", shape.head_size, 1);
  add_constant("attn_sinks.weight", shape.heads, 0);
  add_matrix("attn_output_a.weight",
             {all_heads / shape.output_groups, shape.output_groups * shape.output_rank});
  add_matrix("attn_output_b.weight", {shape.output_groups * shape.output_rank, width_});
  if (ratio != 0) add_compressor("attn_compressor", shape.head_size);
  if (ratio != 4) return;
  add_compressor("indexer_compressor", shape.index_size);
  add_matrix("indexer.attn_q_b.weight", {shape.query_rank, shape.index_heads * shape.index_size});
  add_f32_matrix("indexer.proj.weight", {width_, shape.index_heads});
}

void LayerParts::add_indexer(size_t query_rank, size_t heads, size_t head_size) const {
  add_matrix("indexer.attn_q_b.weight", {query_rank, heads * head_size});
  add_matrix("indexer.attn_k.weight", {width_, head_size});
  add_constant("indexer.k_norm.weight", head_size, 1);
  add_constant("indexer.k_norm.bias", head_size, 0);
  add_f32_matrix("indexer.proj.weight", {width_, heads});
}

void LayerParts::add_gated_ffn(const std::string& suffix, size_t hidden, size_t experts) const {
  add_matrix("ffn_gate" + suffix + ".weight", {width_, hidden, experts});
  add_matrix("ffn_up" + suffix + ".weight", {width_, hidden, experts});
  add_matrix("ffn_down" + suffix + ".weight", {hidden, width_, experts});
}

std::vector<float> decay_rates(size_t heads) {
  std::vector<float> rates(heads);
  for (size_t head = 0; head < heads; ++head)
    rates[head] = -std::exp2(-8 * static_cast<float>(head) / static_cast<float>(heads));
  return rates;
}

void add_transformer(RandomModel& model, const ShapeSizes& sizes, size_t width,
                     FunctionRef<void(const LayerParts& layer, size_t index)> add_layer, bool final_norms) {
  model.add_tokenizer(sizes.vocabulary);
  model.add_embedding("token_embd.weight", {width, sizes.vocabulary});
  for (size_t index = 0; index < sizes.layers + sizes.draft_layers; ++index) {
    const LayerParts layer(model, index, width);
    add_layer(layer, index);
    if (index < sizes.layers) continue;
    layer.add_norm("nextn.enorm.weight");
    if (final_norms) {
      layer.add_norm("nextn.hnorm.weight");
      layer.add_norm("nextn.shared_head_norm.weight");
    }
    layer.add_matrix("nextn.eh_proj.weight", {2 * width, width});
  }
  if (final_norms) model.add_constant("output_norm.weight", width, 1);
  model.add_matrix("output.weight", {width, sizes.vocabulary});
}

}  // namespace numoe::tools
