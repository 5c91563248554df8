#include "engine/blocks/grouped_attention.h"

#include <fmt/format.h>

#include <cmath>

namespace numoe::engine {
namespace {

Shares scaled(Shares shares, size_t factor) {
  for (Range& share : shares) share = share.scaled(factor);
  return shares;
}

}  // namespace

AttentionConfig AttentionConfig::read(const Keys& keys, const Weights& weights,
                                      kernels::RopePairing pairing) {
  const size_t width = keys.size("embedding_length");
  const size_t heads = keys.size("attention.head_count");
  const size_t kv_heads = keys.size("attention.head_count_kv", heads);
  const size_t head_size = keys.size("attention.key_length", width / heads);
  if (heads % kv_heads != 0) {
    keys.reject("attention.head_count_kv",
                fmt::format("is {}, which does not divide the {} heads", kv_heads, heads));
  }
  return {.width = width,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .scale = 1 / std::sqrt(static_cast<float>(head_size)),
          .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon"),
          .rope = std::make_shared<Rope>(keys, weights, head_size, pairing)};
}

GroupedAttention::GroupedAttention(const Weights& weights, const AttentionConfig& config)
    : config_(config),
      shares_(weights.plan().heads(config.heads, config.kv_heads, config.head_size)),
      heads_(weights.own(shares_.query_heads)),
      cached_heads_(weights.own(shares_.cached_heads)),
      cached_columns_(scaled(shares_.cached_heads, config.head_size)),
      head_columns_(scaled(shares_.query_heads, config.head_size)),
      all_heads_(weights.plan().whole_on_leads(config.heads * config.head_size)),
      output_rows_(weights.plan().rows_over_leads(config.width)),
      whole_output_(weights.plan().whole_on_leads(config.width)),
      query_norm_(weights.optional_vector("attn_q_norm", config.head_size)),
      key_norm_(weights.optional_vector("attn_k_norm", config.head_size)),
      cache_(weights.site().cache_memory, weights.site().cache_pages, cached_heads_, config.head_size,
             weights.site().key_type, weights.site().value_type),
      softmax_(weights, heads_, config.heads / config.kv_heads, config.head_size, config.scale) {
  const size_t query_rows = config.heads * config.head_size;
  const size_t kv_rows = config.kv_heads * config.head_size;
  const auto source = [&](const char* name, size_t rows, size_t first_if_fused) {
    return weights.has("attn_qkv")
               ? MatrixSource{"attn_qkv", config.width, query_rows + 2 * kv_rows, first_if_fused}
               : MatrixSource{name, config.width, rows};
  };
  query_ = weights.matrix(source("attn_q", query_rows, 0), head_columns_);
  key_ = weights.matrix(source("attn_k", kv_rows, query_rows), shares_.kv_rows);
  value_ = weights.matrix(source("attn_v", kv_rows, query_rows + kv_rows), shares_.kv_rows);
  output_ = weights.matrix({"attn_output", query_rows, config.width}, output_rows_);

  Workspace& workspace = weights.workspace();
  queries_ = workspace.rows("attention.queries", query_rows);
  keys_ = workspace.rows("attention.keys", kv_rows);
  values_ = workspace.rows("attention.values", kv_rows);
  attended_ = workspace.rows("attention.attended", query_rows);
  result_ = workspace.rows("attention.result", config.width);
}

Rows GroupedAttention::apply(const Pass& pass, Rows input) {
  const size_t tokens = input.count;
  const Rows queries = queries_.first(tokens);
  const Rows keys = keys_.first(tokens);
  const Rows values = values_.first(tokens);
  const Rows attended = attended_.first(tokens);
  const Rows result = result_.first(tokens);

  pass.multiply({{&query_, input, queries}, {&key_, input, keys}, {&value_, input, values}});
  pass.exchange({keys.by_columns(shares_.kv_rows, cached_columns_),
                 values.by_columns(shares_.kv_rows, cached_columns_)});
  if (!heads_.empty()) {
    place_heads(pass, tokens);
    softmax_.apply(pass, cache_, queries, attended);
  }
  pass.exchange({attended.by_columns(head_columns_, all_heads_)});
  pass.multiply({{&output_, attended, result}});
  pass.exchange({result.by_columns(output_rows_, whole_output_)});
  return result;
}

/// Gives queries and keys their positions, and caches keys and values.
void GroupedAttention::place_heads(const Pass& pass, size_t tokens) const {
  if (config_.rope) config_.rope->prepare(pass);
  const size_t size = config_.head_size;
  const size_t group = config_.heads / config_.kv_heads;
  // Tokens vary fastest, since the keys of neighbouring positions share cache lines.
  pass.pool.for_each(cached_heads_.size() * tokens, (group + 2) * size, [&](size_t index) {
    const size_t kv_head = cached_heads_.begin + index / tokens;
    const size_t token = index % tokens;
    const Range heads = Range{kv_head, kv_head + 1}.scaled(group).overlap(heads_);
    for (size_t head = heads.begin; head < heads.end; ++head)
      normalize_and_turn(&queries_[token][head * size], query_norm_, token);
    float* key = &keys_[token][kv_head * size];
    normalize_and_turn(key, key_norm_, token);
    const Batch::Token& place = pass.batch.tokens()[token];
    cache_.store(place.pages[place.position / kernels::kBlockPositions], kv_head,
                 place.position % kernels::kBlockPositions, key, &values_[token][kv_head * size]);
  });
}

void GroupedAttention::normalize_and_turn(float* head, std::span<const float> norm, size_t token) const {
  if (!norm.empty()) kernels::rms_norm(head, norm, config_.norm_epsilon, head);
  if (config_.rope) config_.rope->turn(head, token);
}

}  // namespace numoe::engine
