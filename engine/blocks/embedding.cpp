#include "engine/blocks/embedding.h"

namespace numoe::engine {

Embedding::Embedding(const Weights& weights, const MatrixSource& source, float scale)
    : scale_(scale),
      token_rows_(weights.plan().rows_over_all(source.tensor_rows)),
      all_looked_up_(weights.plan().whole_on_leads(weights.workspace().step_tokens())),
      looked_up_by_rank_(weights.plan().ranks),
      matrix_(weights.matrix(source, token_rows_)),
      by_owner_(weights.plan().ranks, weights.workspace().step_tokens()),
      looked_up_(weights.workspace().rows("vocabulary.looked_up", source.depth)) {}

void Embedding::look_up(const Pass& pass, Rows out) {
  const std::span<const Batch::Token> tokens = pass.batch.tokens();
  by_owner_.sort(tokens.size(), [&](size_t token) {
    const auto owner =
        std::ranges::find_if(token_rows_, [&](Range rows) { return rows.contains(tokens[token].id); });
    return static_cast<size_t>(owner - token_rows_.begin());
  });
  for (size_t rank = 0; rank < token_rows_.size(); ++rank)
    looked_up_by_rank_[rank] = by_owner_.slots_of_key(rank);

  pass.pool.for_each(tokens.size(), out.width, [&](size_t token) {
    if (matrix_.rows.contains(tokens[token].id))
      matrix_.read_row(tokens[token].id, looked_up_[by_owner_.slot_of(token)]);
  });
  pass.exchange({looked_up_.by_rows(looked_up_by_rank_, all_looked_up_)});
  if (!pass.is_lead) return;
  pass.pool.for_each(tokens.size(), out.width, [&](size_t token) {
    std::ranges::transform(looked_up_[by_owner_.slot_of(token)], out[token].begin(),
                           [&](float value) { return value * scale_; });
  });
}

}  // namespace numoe::engine
