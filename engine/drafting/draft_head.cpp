#include "engine/drafting/draft_head.h"

namespace numoe::engine {

Rows DraftHead::forward(const Pass& pass, bool drafts_on) {
  const size_t tokens = pass.batch.tokens().size();
  if (tokens == 0) return {};
  const Pass entry = stack.at_entry(pass);
  const Rows embedded = joined.first(tokens).columns({0, joined.width / 2});
  const Rows states = joined.first(tokens).columns({joined.width / 2, joined.width});
  embedding.look_up(entry, embedded);
  (drafts_on ? own_states : model_states).recall(entry, states);
  if (embedding_norm) static_cast<void>(embedding_norm->apply(entry, embedded, embedded));
  if (state_norm) static_cast<void>(state_norm->apply(entry, states, states));
  entry.copy(projection.apply(entry, joined.first(tokens)), stack.input(tokens));

  const Rows results = stack.apply(pass, output_norm);
  if (results.count == 0) return {};
  const Pass exit = stack.at_exit(pass);
  own_states.record(exit, widening ? widening->apply(exit, results) : results);
  return head.logits(exit, results);
}

StateLog DraftParts::log_model_states(Caches& caches, Retention retention) const {
  // The model's own norm is with its head, to which a step without outputs never gets.
  StateLog log(model_end, weights.plan(), caches, model.config.width, retention,
               model.config.norm(model_end, "output_norm"));
  model.stack.log_states(log);
  return log;
}

StateLog DraftParts::own_state_log(const Weights& end) const {
  return {end, weights.plan(), weights.site().caches, model.config.width, Retention::summary(), std::nullopt};
}

}  // namespace numoe::engine
