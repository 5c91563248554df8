#include "engine/blocks/attention/borrowed_attention.h"

namespace numoe::engine {
namespace {

/// In proportion to the lender's, so that each head finds its KV head on its own rank.
HeadShares shares_beside(const GroupedAttention& lender, size_t heads) {
  HeadShares shares = lender.shares();
  const auto scale = [&](size_t head) { return ceil_div(head * heads, lender.config().heads); };
  for (Range& own : shares.query_heads) own = {scale(own.begin), scale(own.end)};
  return shares;
}

RopeConfig one_position_on(RopeConfig config) {
  config.position_shift = 1;
  return config;
}

SoftmaxConfig softmax_over(const GroupedAttention& lender, size_t heads) {
  const AttentionConfig& config = lender.config();
  // The window counts the asking token.
  const size_t window = std::max<size_t>(config.window, 2) - (config.window != SIZE_MAX ? 1 : 0);
  return {lender.key_cache(),      lender.value_cache(), config.head_size,
          heads / config.kv_heads, config.scale,         {window}};
}

}  // namespace

BorrowedAttention::BorrowedAttention(const Weights& weights, const GroupedAttention& lender, size_t width,
                                     size_t heads)
    : head_size_(lender.config().head_size),
      shares_(shares_beside(lender, heads)),
      heads_(weights.own(shares_.query_heads)),
      query_(weights.matrix({"attn_q", width, heads * head_size_}, scaled(shares_.query_heads, head_size_))),
      query_norm_{weights.vector("attn_q_norm", head_size_), lender.config().norm_epsilon},
      rope_(one_position_on(lender.config().rope->config()), weights.on_cpus()),
      softmax_(weights, shares_, softmax_over(lender, heads)),
      output_(weights, "attn_output", scaled(shares_.query_heads, head_size_), width),
      queries_(weights.workspace().rows("attention.queries", heads * head_size_)) {}

Rows BorrowedAttention::apply(const Pass& pass, Rows input) {
  const Rows queries = queries_.first(input.count);
  pass.multiply({{&query_, input, queries}});
  rope_.prepare(pass);
  if (pass.gpu != nullptr) {
    pass.gpu->apply(gpu::HeadTransform{.in = queries.table(),
                                       .out = queries.table(),
                                       .size = head_size_,
                                       .heads = heads_.size(),
                                       .in_period = head_size_,
                                       .out_period = head_size_,
                                       .norm = {head_size_, query_norm_.weight.data(), query_norm_.epsilon},
                                       .turning = rope_.turning()},
                    queries.count);
  } else {
    pass.pool.for_each(queries.count * heads_.size(), head_size_, [&](size_t index) {
      const size_t token = index / heads_.size();
      const std::span<float> head =
          queries[token].subspan((heads_.begin + index % heads_.size()) * head_size_, head_size_);
      query_norm_.apply_in_place(head);
      rope_.turn(head.data(), token);
    });
  }
  softmax_.apply(pass, queries, output_.heads(queries.count));
  return output_.apply(pass, queries.count);
}

}  // namespace numoe::engine
