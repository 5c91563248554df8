#include "engine/blocks/state_log.h"

#include <numeric>

namespace numoe::engine {
namespace {

/// Fixed, so that a snapshot is the same for any ranks.
size_t part_width(size_t width) { return std::gcd(width, size_t{128}); }

}  // namespace

StateLog::StateLog(const Weights& writers, const Plan& readers, Caches& caches, size_t width,
                   Retention retention, std::shared_ptr<StreamReader> reader)
    : cache_(
          writers.on_host().add_cache({cache_type(control::CACHE_F16), part_width(width),
                                       writers.plan().heads_over_leads(width / part_width(width)), retention},
                                      &caches)),
      pages_(caches.pages()),
      kept_columns_(scaled(cache_.shape.heads, cache_.width)),
      read_columns_(readers.whole_on_leads(width)),
      reader_(std::move(reader)),
      staged_(writers.on_host().workspace().rows("states", width)) {}

void StateLog::record(const Pass& pass, Rows states) const {
  const Rows staged = staged_.first(states.count);
  reader_->read(pass.with_whole_tokens(), states, staged);
  if (cache_.heads == 0) return;
  pass.backend.wait();
  pass.host.store_rows(cache_, staged, [&](size_t row) {
    const Batch::Token& token = pass.batch.tokens[keeps_all() ? row : pass.batch.outputs[row]];
    return std::pair(token.run->sequence, token.position);
  });
}

void StateLog::recall(const Pass& pass, Rows out) const {
  pass.host.load_rows(cache_, out, [&](size_t row) {
    const Batch::Token& token = pass.batch.tokens[row];
    return std::pair(pages_.pages_of(token.run->sequence.index), token.position);
  });
  pass.exchange({out.by_columns(kept_columns_, read_columns_)});
}

}  // namespace numoe::engine
