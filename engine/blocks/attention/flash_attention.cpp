#include "engine/blocks/attention/flash_attention.h"

#include <array>

namespace numoe::engine {

using backend::kLanes;

void require_cacheable(const Keys& keys, const std::string& key, size_t width) {
  if (width > kernels::kMostCachedWidth)
    keys.reject(key, fmt::format("makes a cached row of {} values, above the limit of {}", width,
                                 kernels::kMostCachedWidth));
}

FlashAttention::FlashAttention(const Weights& weights, const HeadShares& shares,
                               const backend::Attention& shape)
    : shape_(shape), heads_(shares.query_heads), group_heads_(scaled(shares.cached_heads, shape.group)) {
  const Plan& plan = weights.plan();
  const size_t heads = heads_.back().end;
  for (size_t lane = 0; lane < kLanes && heads / shape.group < std::min(plan.leads().size(), heads); ++lane)
    heads_by_lane_.push_back(scaled(plan.readers_of_lane(shares.cached_heads, lane, kLanes), shape.group));
  weights.workspace().expect({.attention_heads = heads, .value_size = shape.value_size});
}

void FlashAttention::apply(const Pass& pass, Rows queries, Rows out) const {
  backend::Attention attention = shape_;
  attention.heads = heads_[pass.rank];
  attention.queries = queries;
  attention.out = out;
  if (ranks_should_divide(pass.batch)) return attend_with_ranks(pass, attention);
  pass.backend.attend(attention);
}

bool FlashAttention::ranks_should_divide(const Batch& batch) const {
  // A token's partial results are about as many bytes as this many cached positions.
  constexpr size_t kLeastPositions = kLanes * kernels::kBlockPositions;
  if (heads_by_lane_.empty() || batch.tokens.size() > backend::Attention::kMostSplitTokens) return false;
  size_t positions = 0;
  for (const Batch::Run& run : batch.runs) positions += shape_.entry_count(run.positions.end - 1);
  return positions >= kLeastPositions * batch.tokens.size();
}

// Only CPUs have several leads, so the host is this layer's back end.
void FlashAttention::attend_with_ranks(const Pass& pass, const backend::Attention& attention) const {
  const Rows queries = attention.queries;
  pass.exchange({{queries.data, queries.count, queries.stride * sizeof(float),
                  attention.first().keys.width * sizeof(float), heads_, group_heads_}});
  std::array<Range, kLanes> own_heads;
  for (size_t lane = 0; lane < kLanes; ++lane) own_heads[lane] = heads_by_lane_[lane][pass.rank];
  const Rows partials = pass.host.attend_lanes(attention, group_heads_[pass.rank], own_heads);
  std::array<comm::Transfer, kLanes> transfers;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    transfers[lane] = {partials.row(lane),
                       queries.count,
                       kLanes * partials.stride * sizeof(float),
                       partials.width / heads_.back().end * sizeof(float),
                       heads_by_lane_[lane],
                       heads_};
  }
  pass.exchange(transfers);
  pass.host.merge_lanes(attention, partials);
}

HeadOutput::HeadOutput(const Weights& weights, const std::string& name, const Shares& head_columns,
                       size_t width, size_t repeats) {
  const Plan& plan = weights.plan();
  const size_t depth = repeats * head_columns.back().end;
  const Shares rows = plan.rows_over_leads(width);
  output_ = weights.matrix({name, depth, width}, rows);
  if (repeats == 1) {
    heads_ = weights.by_column("attention.heads", depth, head_columns,
                               Readers::of(plan.leads(), {output_.format}));
  } else {
    heads_ = Activations(weights.workspace().rows("attention.heads", depth));
    own_columns_ = head_columns;
    all_columns_ = plan.whole_on_leads(depth / repeats);
    transfers_.resize(repeats);
  }
  result_ = weights.by_column("attention.result", width, rows, Readers::of_tokens(plan.leads()));
}

const Activations& HeadOutput::apply(const Pass& pass, size_t tokens) {
  const Rows heads = heads_.resize(tokens);
  pass.exchanges.post(heads_);
  for (size_t repeat = 0; repeat < transfers_.size(); ++repeat) {
    transfers_[repeat] = heads.columns(Range{repeat, repeat + 1}.scaled(heads.width / transfers_.size()))
                             .by_columns(own_columns_, all_columns_);
  }
  if (!transfers_.empty())
    pass.exchanges.exchange(transfers_, tokens <= backend::kFetchCost ? &output_ : nullptr);
  pass.backend.multiply({{&output_, pass.collected(heads_), pass.posted(result_, tokens)}});
  return result_;
}

}  // namespace numoe::engine
