#include "engine/blocks/vocabulary.h"

namespace numoe::engine {

Embedding::Embedding(const Weights& weights, const MatrixSource& source, float scale, size_t rows_per_token)
    : scale_(scale),
      token_rows_(weights.plan().rows_over_all(source.tensor_rows)),
      all_looked_up_(weights.plan().whole_on_leads(weights.workspace().step_tokens() * rows_per_token)),
      looked_up_by_rank_(weights.plan().ranks),
      matrix_(weights.matrix(source, token_rows_)),
      by_owner_(weights.plan().ranks, weights.workspace().step_tokens() * rows_per_token),
      looked_up_(weights.workspace().rows("vocabulary.looked_up", source.depth, rows_per_token)),
      token_ids_(weights.on_host().workspace().array<uint32_t>("vocabulary.ids",
                                                               weights.workspace().step_tokens())) {}

void Embedding::look_up(const Pass& pass, Rows out) {
  std::ranges::transform(pass.batch.tokens, token_ids_.begin(), &Batch::Token::id);
  look_up(pass, token_ids_.first(pass.batch.tokens.size()), out);
}

void Embedding::look_up(const Pass& pass, std::span<const uint32_t> ids, Rows out) {
  by_owner_.sort(ids.size(), [&](size_t i) {
    const auto owner = std::ranges::find_if(token_rows_, [&](Range rows) { return rows.contains(ids[i]); });
    return static_cast<size_t>(owner - token_rows_.begin());
  });
  for (size_t rank = 0; rank < token_rows_.size(); ++rank)
    looked_up_by_rank_[rank] = by_owner_.places_of_key(rank);

  pass.host.look_up(matrix_, ids, by_owner_.places(), looked_up_);
  pass.exchange({looked_up_.by_rows(looked_up_by_rank_, all_looked_up_)});
  if (pass.is_lead) pass.host.pick_rows(looked_up_, by_owner_.places(), scale_, out);
}

OutputHead::OutputHead(const Weights& weights, const MatrixSource& source, LogitShaping shaping,
                       const Matrix* loaded)
    : shaping_(shaping),
      rows_(weights.plan().rows_over_all(source.tensor_rows)),
      input_has_(weights.plan().whole_on_first_rank(source.depth)),
      input_needs_(weights.plan().whole_on_other_workers(source.depth)),
      all_logits_(weights.plan().whole_on_first_rank(source.tensor_rows)),
      matrix_(loaded != nullptr && weights.is_on_host() ? *loaded : weights.matrix(source, rows_)),
      logits_(weights.on_host().workspace().exact_rows("vocabulary.logits", source.tensor_rows,
                                                       step_outputs(weights.load()))) {}

Rows OutputHead::logits(const Pass& pass, Rows input) const {
  const Rows logits = logits_.first(input.count);
  pass.exchange({input.by_columns(input_has_, input_needs_)});
  pass.backend.multiply({{&matrix_, input, logits}});
  pass.backend.wait();
  if (shaping_.scale != 1 || shaping_.cap != 0)
    pass.host.soft_cap(logits.columns(matrix_.rows), shaping_.scale, shaping_.cap);
  pass.exchange({logits.by_columns(rows_, all_logits_)});
  return logits;
}

}  // namespace numoe::engine
