#include "engine/blocks/vocabulary.h"

#include "kernels/vector_math.h"

namespace numoe::engine {

Vocabulary::Vocabulary(const Weights& weights, size_t width, LogitShaping shaping)
    : shaping_(shaping), by_owner_(weights.plan().ranks, weights.workspace().step_tokens()) {
  const Plan& plan = weights.plan();
  const size_t tokens = weights.shape("token_embd").extents[1];
  token_rows_ = plan.rows_over_all(tokens);
  all_looked_up_ = plan.whole_on_leads(weights.workspace().step_tokens());
  looked_up_by_rank_.resize(plan.ranks);
  embedding_ = weights.matrix({"token_embd", width, tokens}, token_rows_);

  const Weights end = weights.on_gpu();
  output_rows_ = end.plan().rows_over_all(tokens);
  input_has_ = end.plan().whole_on_coordinator(width);
  input_needs_ = end.plan().whole_on_followers(width);
  all_logits_ = end.plan().whole_on_coordinator(tokens);
  const bool is_tied = !weights.has("output");
  output_ = is_tied && !end.is_on_gpu()
                ? embedding_
                : end.matrix({is_tied ? "token_embd" : "output", width, tokens}, output_rows_);
  looked_up_ = weights.workspace().rows("vocabulary.looked_up", width);
  logits_ = weights.workspace().exact_rows("vocabulary.logits", tokens, weights.site().step_outputs);
}

void Vocabulary::embed(const Pass& pass, float scale, Rows out) {
  const std::span<const Batch::Token> tokens = pass.batch.tokens();
  by_owner_.sort(tokens.size(), [&](size_t token) {
    const auto owner =
        std::ranges::find_if(token_rows_, [&](Range rows) { return rows.contains(tokens[token].id); });
    return static_cast<size_t>(owner - token_rows_.begin());
  });
  for (size_t rank = 0; rank < token_rows_.size(); ++rank)
    looked_up_by_rank_[rank] = by_owner_.slots_of_key(rank);

  pass.pool.for_each(tokens.size(), out.width, [&](size_t token) {
    if (embedding_.rows.contains(tokens[token].id))
      embedding_.read_row(tokens[token].id, looked_up_[by_owner_.slot_of(token)]);
  });
  pass.exchange({looked_up_.by_rows(looked_up_by_rank_, all_looked_up_)});
  if (!pass.is_lead) return;
  pass.pool.for_each(tokens.size(), out.width, [&](size_t token) {
    std::ranges::transform(looked_up_[by_owner_.slot_of(token)], out[token].begin(),
                           [&](float value) { return value * scale; });
  });
}

Rows Vocabulary::logits(const Pass& pass, Rows input) const {
  const Rows logits = logits_.first(input.count);
  pass.exchange({input.by_columns(input_has_, input_needs_)});
  pass.multiply({{&output_, input, logits}});
  if (pass.gpu != nullptr) pass.gpu->wait();
  if (shaping_.scale != 1 || shaping_.cap != 0) shape(pass, logits.columns(output_.rows));
  pass.exchange({logits.by_columns(output_rows_, all_logits_)});
  return logits;
}

void Vocabulary::shape(const Pass& pass, Rows logits) const {
  constexpr size_t kPartColumns = 4096;
  const size_t parts = ceil_div(logits.width, kPartColumns);
  pass.pool.run(logits.count * parts, [&](size_t index, size_t /*thread*/) {
    const std::span<float> part =
        logits.columns(even_share(logits.width, parts, index % parts, kernels::kPanelRows))[index / parts];
    if (shaping_.cap == 0) return kernels::scale(part, shaping_.scale);
    kernels::scale(part, shaping_.scale / shaping_.cap);
    pass.kernels.activate(kernels::Activation::kTanh, part, nullptr);
    kernels::scale(part, shaping_.cap);
  });
}

}  // namespace numoe::engine
