#include "engine/blocks/attention/query_latent.h"

namespace numoe::engine {

QueryLatent::QueryLatent(const Weights& weights, size_t width, size_t rank, float norm_epsilon)
    : down_(weights, "attn_q_a", width, rank),
      norm_(weights.norm("attn_q_a_norm", rank, norm_epsilon)),
      by_column_(weights.by_column("attn_q_a", rank, weights.plan().rows_over_leads(rank),
                                   Readers::of_tokens(weights.plan().leads()))),
      by_token_(weights.by_token("attn_q_a_norm", down_.room())) {}

comm::Transfer QueryLatent::begin(const Pass& pass, Rows input) {
  by_token_.resize(input.count);
  pass.backend.add(down_.product(input));
  if (!pass.divides(input.count)) return down_.transfer(input.count);
  pass.posted(by_column_, input.count);
  return comm::kNoTransfer;
}

Rows QueryLatent::finish(const Pass& pass, const Readers& readers) {
  const Rows rows = by_token_.rows();
  pass.exchanges.collect(by_column_);
  pass.for_own_tokens(rows.count,
                      [&](Range own) { pass.normalize(norm_, rows.slice(own), rows.slice(own)); });
  by_token_.set_readers(readers);
  pass.exchanges.post(by_token_);
  if (readers.rounding == nullptr) pass.exchanges.collect(by_token_);
  return pass.collected(by_token_);
}

}  // namespace numoe::engine
