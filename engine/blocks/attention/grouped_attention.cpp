#include "engine/blocks/attention/grouped_attention.h"

#include <fmt/format.h>

#include <cmath>

namespace numoe::engine {
namespace {

const Cache& add_cache(const Weights& weights, const CacheType& type, const AttentionConfig& config,
                       const Shares& heads) {
  Retention retention;
  if (config.window != SIZE_MAX) {
    // A step stores all its tokens before the first of them reads.
    const size_t history = config.window - 1;
    retention = {history + std::max(weights.workspace().step_tokens(), kMostRevocableTokens), history};
  }
  return weights.add_cache({type, config.head_size, heads, retention});
}

}  // namespace

AttentionConfig AttentionConfig::read_sizes(const Keys& keys, const std::string& suffix) {
  const size_t width = keys.size("embedding_length");
  const size_t heads = keys.size("attention.head_count");
  const size_t kv_heads = keys.size("attention.head_count_kv", heads);
  const size_t head_size = keys.size("attention.key_length" + suffix, width / heads);
  if (heads % kv_heads != 0) {
    keys.reject("attention.head_count_kv",
                fmt::format("is {}, which does not divide the {} heads", kv_heads, heads));
  }
  require_cacheable(keys, "attention.key_length" + suffix, head_size);
  return {.width = width,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .scale = 1 / std::sqrt(static_cast<float>(head_size)),
          .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon")};
}

AttentionConfig AttentionConfig::read(const Keys& keys, const Weights& weights,
                                      kernels::RopePairing pairing) {
  AttentionConfig config = read_sizes(keys);
  config.rope = std::make_shared<Rope>(RopeConfig::read(keys, weights, config.head_size, pairing), weights);
  return config;
}

GroupedAttention::GroupedAttention(const Weights& weights, const AttentionConfig& config)
    : config_(config),
      shares_(weights.plan().heads(config.heads, config.kv_heads, config.head_size)),
      heads_(weights.own(shares_.query_heads)),
      cached_heads_(weights.own(shares_.cached_heads)),
      cached_columns_(scaled(shares_.cached_heads, config.head_size)),
      query_norm_(weights.optional_vector("attn_q_norm", config.head_size)),
      key_norm_(weights.optional_vector("attn_k_norm", config.head_size)),
      key_cache_(add_cache(weights, weights.site().key_type, config, shares_.cached_heads)),
      value_cache_(add_cache(weights, weights.site().value_type, config, shares_.cached_heads)),
      softmax_(weights, shares_,
               {key_cache_,
                value_cache_,
                config.head_size,
                config.heads / config.kv_heads,
                config.scale,
                {config.window}}),
      output_(weights, "attn_output", scaled(shares_.query_heads, config.head_size), config.width),
      queries_(weights.workspace().rows("attention.queries", config.heads * config.head_size)),
      gates_(weights.workspace().rows("attention.gates", config.is_gated ? queries_.width : 0)),
      keys_(weights.workspace().rows("attention.keys", config.kv_heads * config.head_size)),
      values_(weights.workspace().rows("attention.values", keys_.width)) {
  if (config.is_gated) weights.require_cpus("gated attention");
  load_projections(weights);
}

void GroupedAttention::load_projections(const Weights& weights) {
  const size_t size = config_.head_size;
  const size_t query_period = config_.is_gated ? 2 * size : size;
  const size_t query_rows = config_.heads * query_period;
  const size_t kv_rows = keys_.width;
  const bool is_fused = weights.has("attn_qkv");
  keys_are_values_ =
      config_.may_lack_values &&
      (is_fused ? weights.shape("attn_qkv").all_rows() == query_rows + kv_rows : !weights.has("attn_v"));
  const size_t fused_rows = query_rows + (keys_are_values_ ? 1 : 2) * kv_rows;

  const auto load_queries = [&](size_t first) {
    return weights.matrix({is_fused ? "attn_qkv" : "attn_q", config_.width,
                           is_fused ? fused_rows : query_rows, runs_of_rows(first, size, query_period)},
                          scaled(shares_.query_heads, size));
  };
  const auto load_kv = [&](const char* name, size_t first_if_fused) {
    return weights.matrix(is_fused
                              ? MatrixSource{"attn_qkv", config_.width, fused_rows, rows_from(first_if_fused)}
                              : MatrixSource{name, config_.width, kv_rows},
                          shares_.kv_rows);
  };
  query_ = load_queries(0);
  if (config_.is_gated) gate_ = load_queries(size);
  key_ = load_kv("attn_k", query_rows);
  if (!keys_are_values_) value_ = load_kv("attn_v", query_rows + kv_rows);
}

Rows GroupedAttention::apply(const Pass& pass, Rows input) {
  const size_t tokens = input.count;
  const Rows queries = queries_.first(tokens);
  const Rows keys = keys_.first(tokens);
  const Rows values = values_.first(keys_are_values_ ? 0 : tokens);

  pass.multiply({{&query_, input, queries},
                 {&gate_, input, gates_.first(tokens)},
                 {&key_, input, keys},
                 {&value_, input, values}});
  pass.exchange({keys.by_columns(shares_.kv_rows, cached_columns_),
                 values.by_columns(shares_.kv_rows, cached_columns_)});
  if (!heads_.empty()) place_heads(pass, tokens);
  softmax_.apply(pass, queries, output_.heads(tokens));
  if (config_.is_gated) apply_gate(pass, output_.heads(tokens));
  return output_.apply(pass, tokens);
}

/// Gives queries and keys their positions, and caches keys and values.
void GroupedAttention::place_heads(const Pass& pass, size_t tokens) const {
  if (config_.rope) config_.rope->prepare(pass);
  if (pass.gpu != nullptr) return place_heads_on_gpu(*pass.gpu, tokens);
  const size_t size = config_.head_size;
  const size_t group = config_.heads / config_.kv_heads;
  pass.pool.for_each(cached_heads_.size() * tokens, (group + 2) * size, [&](size_t index) {
    const size_t kv_head = cached_heads_.begin + index % cached_heads_.size();
    const size_t token = index / cached_heads_.size();
    const Range heads = Range{kv_head, kv_head + 1}.scaled(group).overlap(heads_);
    for (size_t head = heads.begin; head < heads.end; ++head)
      normalize_and_turn(&queries_[token][head * size], query_norm_, token);

    float* key = &keys_[token][kv_head * size];
    float* value = &values_[token][kv_head * size];
    if (config_.normalizes_values)
      kernels::rms_norm({keys_are_values_ ? key : value, size}, {}, config_.norm_epsilon, value);
    normalize_and_turn(key, key_norm_, token);
    const Batch::Token& place = pass.batch.tokens()[token];
    key_cache_.store(place.run->sequence, kv_head, place.position, key);
    value_cache_.store(place.run->sequence, kv_head, place.position, value);
  });
}

void GroupedAttention::place_heads_on_gpu(gpu::Device& device, size_t tokens) const {
  const size_t size = config_.head_size;
  const auto place = [&](Rows in, Rows out, gpu::Norm norm, gpu::Turning turning, gpu::CacheView cache) {
    device.apply(
        gpu::HeadTransform{in.table(), out.table(), size, in.width / size, size, size, norm, turning, cache},
        tokens);
  };
  const auto norm_by = [&](std::span<const float> weight) {
    return gpu::Norm{weight.size(), weight.data(), config_.norm_epsilon};
  };
  const gpu::Turning turning = config_.rope ? config_.rope->turning() : gpu::Turning{};
  place(queries_, queries_, norm_by(query_norm_), turning, {});
  place(keys_are_values_ ? keys_ : values_, values_,
        {config_.normalizes_values ? size : 0, nullptr, config_.norm_epsilon}, {}, value_cache_.view());
  place(keys_, keys_, norm_by(key_norm_), turning, key_cache_.view());
}

void GroupedAttention::normalize_and_turn(float* head, std::span<const float> norm, size_t token) const {
  if (!norm.empty()) kernels::rms_norm({head, norm.size()}, norm, config_.norm_epsilon, head);
  if (config_.rope) config_.rope->turn(head, token);
}

void GroupedAttention::apply_gate(const Pass& pass, Rows attended) const {
  const Range columns = heads_.scaled(config_.head_size);
  pass.pool.for_each(attended.count, columns.size(), [&](size_t token) {
    const std::span<float> gates = gates_.columns(columns)[token];
    const std::span<float> results = attended.columns(columns)[token];
    pass.kernels.activate(kernels::Activation::kSigmoid, gates, results.data());
    std::ranges::copy(gates, results.begin());
  });
}

}  // namespace numoe::engine
