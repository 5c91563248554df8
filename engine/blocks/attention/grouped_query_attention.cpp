#include "engine/blocks/attention/grouped_query_attention.h"

#include <fmt/format.h>

#include <cmath>

namespace numoe::engine {
namespace {

const Cache& add_cache(const Weights& weights, const CacheType& type, const AttentionConfig& config,
                       const Shares& heads) {
  // A step stores all its tokens before the first of them reads.
  const Retention retention = config.window != SIZE_MAX
                                  ? weights.recent(config.window - 1, weights.workspace().step_tokens())
                                  : Retention{};
  return weights.add_cache({type, config.head_size, heads, retention});
}

backend::Attention attention_shape(const Weights& weights, const AttentionConfig& config, const Cache& keys,
                                   const Cache& values) {
  return {{{{keys, values,
             config.indexer ? config.indexer->visibility(weights) : backend::Visibility{config.window}}}},
          config.head_size,
          config.heads / config.kv_heads,
          config.scale,
          weights.optional_vector("attn_sinks", config.heads).data()};
}

Norm head_norm(const Weights& weights, const AttentionConfig& config, const char* name, size_t heads) {
  return config.normalizes_over_heads ? weights.norm(name, heads * config.head_size, config.norm_epsilon)
                                      : weights.optional_norm(name, config.head_size, config.norm_epsilon);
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

AttentionConfig AttentionConfig::read(const Keys& keys, const Weights& weights, const RopeForm& form) {
  AttentionConfig config = read_sizes(keys);
  config.rope = std::make_shared<Rope>(RopeConfig::read(keys, weights, config.head_size, form));
  return config;
}

GroupedQueryAttention::GroupedQueryAttention(const Weights& weights, const AttentionConfig& config)
    : config_(config),
      shares_(weights.plan().heads(config.heads, config.kv_heads, config.head_size)),
      heads_(weights.own(shares_.query_heads)),
      cached_heads_(weights.own(shares_.cached_heads)),
      cached_columns_(scaled(shares_.cached_heads, config.head_size)),
      query_norm_(head_norm(weights, config, "attn_q_norm", config.heads)),
      key_norm_(head_norm(weights, config, "attn_k_norm", config.kv_heads)),
      key_cache_(add_cache(weights, cache_type(weights.load().key_type()), config, shares_.cached_heads)),
      value_cache_(add_cache(weights, cache_type(weights.load().value_type()), config, shares_.cached_heads)),
      attention_(weights, shares_, attention_shape(weights, config, key_cache_, value_cache_)),
      output_(weights, "attn_output", scaled(shares_.query_heads, config.head_size), config.width),
      queries_(weights.workspace().rows("attention.queries", config.heads * config.head_size)),
      gates_(weights.workspace().rows("attention.gates", config.is_gated ? queries_.width : 0)),
      keys_(weights.workspace().rows("attention.keys", config.kv_heads * config.head_size)),
      values_(weights.workspace().rows("attention.values", keys_.width)),
      mean_squares_(weights.workspace().rows("attention.squares", config.heads)),
      all_heads_(weights.plan().whole_on_leads(config.heads)),
      all_key_columns_(weights.plan().whole_on_leads(keys_.width)) {
  if (config.indexer) indexer_.emplace(weights, *config.indexer, config.width, 0, projections_);
  if (config.rope) config.rope->place(weights);
  load_projections(weights);
}

void GroupedQueryAttention::load_projections(const Weights& weights) {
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
  readers_ = projections_.readers(weights.plan().leads(), {query_.format, key_.format, value_.format});
}

const Activations& GroupedQueryAttention::apply(const Pass& pass, Activations& input) {
  const size_t tokens = input.count();
  const Rows queries = queries_.first(tokens);
  const Rows x = pass.gathered(input, readers_);
  for (const Product& product : {Product{&query_, x, queries},
                                 {&gate_, x, gates_.first(tokens)},
                                 {&key_, x, keys_.first(tokens)},
                                 {&value_, x, values_.first(tokens)}})
    pass.backend.add(product);
  projections_.multiply(pass, x);
  exchange_projections(pass, tokens);
  if (indexer_) indexer_->choose(pass);
  if (!heads_.empty()) rotate_and_cache(pass, tokens);
  attention_.apply(pass, queries, output_.heads(tokens));
  if (const Range own = heads_.scaled(config_.head_size); config_.is_gated)
    pass.backend.gate_heads(output_.heads(tokens).columns(own), gates_.columns(own));
  return output_.apply(pass, tokens);
}

void GroupedQueryAttention::exchange_projections(const Pass& pass, size_t tokens) {
  const Rows keys = keys_.first(tokens);
  const comm::Transfer values =
      values_.first(keys_are_values_ ? 0 : tokens).by_columns(shares_.kv_rows, cached_columns_);
  if (!config_.normalizes_over_heads)
    return projections_.exchange(pass, tokens, {keys.by_columns(shares_.kv_rows, cached_columns_), values});

  // The keys are few, so every lead gets them all. Of the queries, it gets a number for each head.
  const Range columns = heads_.scaled(config_.head_size);
  const Rows queries = queries_.first(tokens).columns(columns);
  const Rows squares = mean_squares_.first(tokens);
  pass.backend.square_heads(queries, squares.columns(heads_));
  projections_.exchange(pass, tokens,
                        {keys.by_columns(shares_.kv_rows, all_key_columns_), values,
                         squares.by_columns(shares_.query_heads, all_heads_)});
  if (heads_.empty()) return;
  pass.backend.normalize_over_heads(
      {queries, query_norm_.weight + columns.begin, squares, query_norm_.epsilon});
  pass.normalize(key_norm_, keys, keys);
}

void GroupedQueryAttention::rotate_and_cache(const Pass& pass, size_t tokens) const {
  const size_t size = config_.head_size;
  const backend::Rotary rope = rotary_of(config_.rope, pass);
  const auto if_by_head = [&](Norm norm) { return config_.normalizes_over_heads ? Norm{} : norm; };
  const Norm value_norm{config_.normalizes_values ? size : 0, nullptr, config_.norm_epsilon};
  backend::HeadTransform values =
      each_head(values_.first(tokens), cached_heads_, size, value_norm, {}, value_cache_);
  const backend::HeadTransform keys =
      each_head(keys_.first(tokens), cached_heads_, size, if_by_head(key_norm_), rope, key_cache_);
  if (keys_are_values_) values.in = keys.in;
  pass.backend.transform(
      {each_head(queries_.first(tokens), heads_, size, if_by_head(query_norm_), rope), values, keys});
}

}  // namespace numoe::engine
