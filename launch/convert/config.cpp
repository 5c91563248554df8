#include <map>

#include "launch/convert/checkpoint.h"

namespace numoe::launch {
namespace {

std::string family_of(const Json& config) {
  const std::map<std::string, std::string> families{{"granitemoe", "granitemoe"},
                                                    {"llama", "llama"},
                                                    {"qwen2", "qwen2"},
                                                    {"qwen3", "qwen3"},
                                                    {"qwen3_moe", "qwen3moe"}};
  const auto type = config.at("model_type").get<std::string>();
  if (!families.contains(type)) {
    std::vector<std::string_view> names;
    for (const auto& [name, family] : families) names.push_back(name);
    throw Unconvertible("its model type is '{}', and only {} convert", type, fmt::join(names, ", "));
  }
  return families.at(type);
}

/// Older configs have "rope_theta" and "rope_scaling" in place of "rope_parameters".
Json rope_of(const Json& config) {
  Json rope = value_or(config, "rope_parameters", value_or(config, "rope_scaling", Json::object()));
  rope.emplace("rope_theta", value_or(config, "rope_theta", 10000.0));
  return rope;
}

void refuse_variants(const Json& config, const std::string& family) {
  const Json rope = rope_of(config);
  const std::initializer_list<std::pair<const char*, bool>> variants{
      {"RoPE scaling",
       value_or(rope, "rope_type", value_or<std::string>(rope, "type", "default")) != "default"},
      {"an activation other than silu", value_or<std::string>(config, "hidden_act", "silu") != "silu"},
      {"a sliding window", value_or(config, "use_sliding_window", false)},
      {"weights that are already quantised", config.contains("quantization_config")},
      {"expert weights that are not normalised",
       family == "qwen3moe" && !value_or(config, "norm_topk_prob", false)},
  };
  for (const auto& [variant, applies] : variants) {
    if (applies) throw Unconvertible("it has {}", variant);
  }
}

}  // namespace

Architecture convert_config(const Json& config, gguf::Writer& writer) {
  const std::string family = family_of(config);
  refuse_variants(config, family);
  const auto size = [&](const char* key) { return config.at(key).get<size_t>(); };
  const auto add_count = [&](const char* key, size_t value) { writer.add_count(family + "." + key, value); };
  const auto add_float = [&](const char* key, const Json& value) {
    writer.add_float(family + "." + key, value.get<double>());
  };

  const size_t heads = size("num_attention_heads");
  const size_t head_size = value_or(config, "head_dim", size("hidden_size") / std::max<size_t>(heads, 1));
  if (head_size == 0 || head_size % 2 != 0) throw Unconvertible("its heads have {} values", head_size);
  writer.add_string("general.architecture", family);
  writer.add_count("general.quantization_version", 2);
  add_count("block_count", size("num_hidden_layers"));
  add_count("context_length", size("max_position_embeddings"));
  add_count("embedding_length", size("hidden_size"));
  add_count("feed_forward_length", size("intermediate_size"));
  add_count("attention.head_count", heads);
  add_count("attention.head_count_kv", value_or(config, "num_key_value_heads", heads));
  add_count("attention.key_length", head_size);
  add_count("attention.value_length", head_size);
  add_count("rope.dimension_count", head_size);
  add_float("attention.layer_norm_rms_epsilon", config.at("rms_norm_eps"));
  add_float("rope.freq_base", rope_of(config).at("rope_theta"));
  if (family == "granitemoe" || family == "qwen3moe") {
    add_count("expert_count", size(config.contains("num_experts") ? "num_experts" : "num_local_experts"));
    add_count("expert_used_count", size("num_experts_per_tok"));
  }
  if (family == "qwen3moe") add_count("expert_feed_forward_length", size("moe_intermediate_size"));
  if (family == "granitemoe") {
    add_float("attention.scale", config.at("attention_multiplier"));
    add_float("embedding_scale", config.at("embedding_multiplier"));
    add_float("residual_scale", config.at("residual_multiplier"));
    add_float("logit_scale", config.at("logits_scaling"));
  }
  return {family, size("vocab_size"), head_size, family == "llama" || family == "granitemoe"};
}

}  // namespace numoe::launch
