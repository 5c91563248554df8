#include "engine/plan.h"

#include <functional>

#include "kernels/kernel_set.h"

namespace numoe::engine {

Shares Plan::whole_on_first(size_t owners, size_t count) const {
  Shares shares(ranks);
  std::fill_n(shares.begin(), owners, Range{0, count});
  return shares;
}

Shares Plan::whole_on_followers(size_t count) const {
  Shares shares = whole_on_all(count);
  std::fill_n(shares.begin(), leads(), Range{});
  return shares;
}

Shares Plan::split_over_first(size_t owners, size_t count, size_t granule) const {
  Shares shares(ranks, Range{count, count});
  for (size_t rank = 0; rank < owners; ++rank) shares[rank] = even_share(count, owners, rank, granule);
  return shares;
}

Shares Plan::rows_over_all(size_t rows) const {
  return split_over_first(workers(), rows, kernels::kPanelRows);
}

Shares Plan::rows_over_leads(size_t rows) const {
  return split_over_first(leads(), rows, kernels::kPanelRows);
}

HeadShares Plan::heads(size_t query_heads, size_t kv_heads, size_t head_size) const {
  HeadShares shares{heads_over_leads(query_heads), {}, {}};
  const size_t group = query_heads / kv_heads;
  size_t cached_in_all = 0;
  for (const Range heads : shares.query_heads) {
    const Range cached{heads.begin / group, ceil_div(heads.end, group)};
    shares.cached_heads.push_back(cached);
    shares.kv_rows.push_back(cached.scaled(head_size));
    cached_in_all += cached.size();
  }
  // A shared head's weights are still stored once, at the price of one more exchange.
  if (cached_in_all > kv_heads) shares.kv_rows = rows_over_leads(kv_heads * head_size);
  return shares;
}

Shares Plan::readers_of_lane(const Shares& cached_heads, size_t lane, size_t lanes) const {
  const size_t kv_heads = std::ranges::max(cached_heads, {}, &Range::end).end;
  const auto holders = static_cast<size_t>(std::ranges::count_if(cached_heads, std::not_fn(&Range::empty)));
  Shares readers(ranks);
  for (size_t head = 0; head < kv_heads; ++head) {
    // An even deal of all heads' lanes, moved to the nearest rank that holds the head.
    size_t rank = (head * lanes + lane) * holders / (kv_heads * lanes);
    while (!cached_heads[rank].contains(head)) rank = cached_heads[rank].end <= head ? rank + 1 : rank - 1;
    readers[rank] = {readers[rank].empty() ? head : readers[rank].begin, head + 1};
  }
  return readers;
}

ExpertShares Plan::experts(size_t count, size_t hidden_width, size_t output_width) const {
  if (whole_experts)
    return {split_over_first(workers(), count, 1), whole_on_all(hidden_width), whole_on_all(output_width)};
  return {whole_on_all(count), rows_over_all(hidden_width), rows_over_all(output_width)};
}

}  // namespace numoe::engine
