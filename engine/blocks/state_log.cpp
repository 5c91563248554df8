#include "engine/blocks/state_log.h"

#include <numeric>

#include "kernels/half.h"

namespace numoe::engine {
namespace {

/// Fixed, so that a snapshot is the same for any ranks.
constexpr size_t kWidestPart = 128;

}  // namespace

StateLog::StateLog(const Weights& writers, const Plan& readers, Caches& caches, size_t width,
                   Retention retention, std::optional<RmsNorm> norm)
    : part_width_(std::gcd(width, kWidestPart)),
      cache_(caches.add(
          {cache_type("f16"), part_width_, writers.plan().heads_over_leads(width / part_width_), retention},
          writers.on_cpus().site().cache_memory)),
      pages_(caches.pages()),
      parts_(writers.own(cache_.shape().heads)),
      kept_columns_(scaled(cache_.shape().heads, part_width_)),
      read_columns_(readers.whole_on_leads(width)),
      norm_(norm),
      staged_(writers.on_cpus().workspace().rows("states", width)) {}

void StateLog::record(const Pass& pass, Rows states) const {
  if (parts_.empty()) return;
  if (norm_)
    static_cast<void>(norm_->apply(pass, states, staged_));
  else
    pass.copy(states, staged_);
  if (pass.gpu != nullptr) pass.gpu->wait();
  pass.pool.for_each(states.count, parts_.size() * part_width_, [&](size_t row) {
    const Batch::Token& token = pass.batch.tokens()[keeps_all() ? row : pass.batch.outputs()[row]];
    for (size_t part = parts_.begin; part < parts_.end; ++part)
      cache_.store(token.run->sequence, part, token.position, &staged_[row][part * part_width_]);
  });
}

void StateLog::recall(const Pass& pass, Rows out) const {
  pass.pool.for_each(out.count, parts_.size() * part_width_, [&](size_t row) {
    const Batch::Token& token = pass.batch.tokens()[row];
    const Placement sequence = pages_.placement(token.run->sequence.index);
    for (size_t part = parts_.begin; part < parts_.end; ++part) {
      const auto* kept = reinterpret_cast<const kernels::F16*>(cache_.row(sequence, part, token.position));
      std::transform(kept, kept + part_width_, &out[row][part * part_width_],
                     [](kernels::F16 value) { return to_float(value); });
    }
  });
  pass.exchange({out.by_columns(kept_columns_, read_columns_)});
}

}  // namespace numoe::engine
