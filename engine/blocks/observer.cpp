#include "engine/blocks/observer.h"

#include "comm/emulation.h"
#include "engine/protocol/control.pb.h"

namespace numoe::engine {

void Observer::begin_step(size_t tokens, size_t outputs) {
  // For all ranks together, which makes a file of about 100 MB.
  constexpr size_t kMostMarks = 1'000'000;
  keeps_timeline_ = wants_timeline_ && timeline_.size() * ranks_ < kMostMarks;
  if (keeps_timeline_) steps_.emplace_back(tokens, outputs);
  mark(Phase::kVocabulary);
}

void Observer::mark(Phase phase, size_t layer) {
  add({comm::nanoseconds_now(), phase, static_cast<uint32_t>(layer)});
}

void Observer::add(const Mark& next) {
  if (last_.phase == Phase::kAttention || last_.phase == Phase::kExperts) {
    layer_nanoseconds_.resize(std::max<size_t>(layer_nanoseconds_.size(), last_.layer + 1));
    layer_nanoseconds_[last_.layer] += next.time - last_.time;
  }
  last_ = next;
  if (keeps_timeline_) timeline_.push_back(next);
}

void Observer::note_exchange(int64_t begin, int64_t end) {
  const Mark around = last_;
  add({begin, Phase::kExchange, around.layer});
  add({end, around.phase, around.layer});
}

control::Observation Observer::report(int64_t first_offset, int64_t last_offset) const {
  control::Observation result;
  for (const Mark& mark : timeline_) {
    // Clocks drift apart at a steady rate.
    const double progress = static_cast<double>(mark.time - timeline_.front().time) /
                            static_cast<double>(timeline_.back().time - timeline_.front().time + 1);
    result.add_times(mark.time + first_offset +
                     std::llround(progress * static_cast<double>(last_offset - first_offset)));
    result.add_phases(static_cast<uint32_t>(mark.phase));
    result.add_layers(mark.layer);
  }
  for (const auto& [tokens, outputs] : steps_) {
    result.add_step_tokens(tokens);
    result.add_step_outputs(outputs);
  }
  result.set_is_cut(wants_timeline_ && !keeps_timeline_ && !steps_.empty());
  for (const int64_t nanoseconds : layer_nanoseconds_)
    result.add_layer_seconds(static_cast<double>(nanoseconds) / 1e9);
  return result;
}

}  // namespace numoe::engine
