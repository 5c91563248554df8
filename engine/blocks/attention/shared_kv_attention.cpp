#include "engine/blocks/attention/shared_kv_attention.h"

namespace numoe::engine {
namespace {

/// In proportion to the owner's, so that each head finds its KV head on its own rank.
HeadShares shares_beside(const GroupedQueryAttention& cache_owner, size_t heads) {
  HeadShares shares = cache_owner.shares();
  const auto scale = [&](size_t head) { return ceil_div(head * heads, cache_owner.config().heads); };
  for (Range& own : shares.query_heads) own = {scale(own.begin), scale(own.end)};
  return shares;
}

backend::Attention attention_over(const GroupedQueryAttention& cache_owner, size_t heads) {
  const AttentionConfig& config = cache_owner.config();
  // The window counts the asking token.
  const size_t window = std::max<size_t>(config.window, 2) - (config.window != SIZE_MAX ? 1 : 0);
  return {{{{cache_owner.key_cache(), cache_owner.value_cache(), {window}}}},
          config.head_size,
          heads / config.kv_heads,
          config.scale};
}

}  // namespace

SharedKvAttention::SharedKvAttention(const Weights& weights, const GroupedQueryAttention& cache_owner,
                                     size_t width, size_t heads)
    : head_size_(cache_owner.config().head_size),
      shares_(shares_beside(cache_owner, heads)),
      heads_(weights.own(shares_.query_heads)),
      query_(weights.matrix({"attn_q", width, heads * head_size_}, scaled(shares_.query_heads, head_size_))),
      query_norm_(weights.norm("attn_q_norm", head_size_, cache_owner.config().norm_epsilon)),
      rope_(cache_owner.config().rope->config().shifted(1)),
      attention_(weights, shares_, attention_over(cache_owner, heads)),
      output_(weights, "attn_output", scaled(shares_.query_heads, head_size_), width),
      queries_(weights.workspace().rows("attention.queries", heads * head_size_)),
      readers_(Readers::of(weights.plan().leads(), {query_.format})) {
  rope_.place(weights);
}

const Activations& SharedKvAttention::apply(const Pass& pass, Activations& input) {
  const Rows queries = queries_.first(input.count());
  pass.backend.multiply({{&query_, pass.gathered(input, readers_), queries}});
  pass.backend.transform({each_head(queries, heads_, head_size_, query_norm_, rope_.rotary(pass))});
  attention_.apply(pass, queries, output_.heads(queries.count));
  return output_.apply(pass, queries.count);
}

}  // namespace numoe::engine
