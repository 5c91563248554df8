#include "comm/liveness.h"

namespace numoe::comm {

void Liveness::hear(size_t rank, Heartbeat heartbeat) {
  Watched& watched = ranks_[rank];
  watched.silent = {};
  if (heartbeat.beats != watched.last.beats) watched.still = {};
  watched.last = heartbeat;
}

std::optional<Liveness::Verdict> Liveness::judge(Seconds elapsed, Seconds patience) {
  bool all_wait = watches_all_;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    Watched& watched = ranks_[rank];
    watched.silent += elapsed;
    watched.still += elapsed;
    const bool is_still = !watched.has_ended && watched.still >= patience;
    // A rank that falls silent has been still for a little longer, and that must not decide.
    const bool was_just_heard = watched.silent < patience / 2;
    if (!watched.has_ended && watched.silent >= patience) return Verdict{Fault::kSilent, rank};
    if (is_still && was_just_heard && watched.last.state == Pulse::State::kWorking)
      return Verdict{Fault::kStuck, rank};
    all_wait = all_wait && is_still && was_just_heard && watched.last.state == Pulse::State::kWaiting;
  }
  return all_wait ? std::optional(Verdict{Fault::kAllWaiting, 0}) : std::nullopt;
}

}  // namespace numoe::comm
