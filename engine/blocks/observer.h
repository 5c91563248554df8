#pragma once

#include <cstdint>
#include <vector>

#include "backend/cpu/exchanges.h"

namespace numoe::control {
class Observation;
}

namespace numoe::engine {

enum class Phase : uint32_t { kIdle, kVocabulary, kAttention, kExperts, kExchange };

/// Notes what a rank does in its steps. Every rank passes the same marks, so their timelines line up by
/// index.
class Observer final : public backend::ExchangeWatcher {
 public:
  Observer(size_t ranks, bool keeps_timeline) : ranks_(ranks), wants_timeline_(keeps_timeline) {}

  void begin_step(size_t tokens, size_t outputs);
  /// Ends the phase before.
  void mark(Phase phase, size_t layer = 0);

  void note_exchange(int64_t begin, int64_t end) override;

  /// The offsets are those of this rank's clock when it was made, and now.
  [[nodiscard]] control::Observation report(int64_t first_offset, int64_t last_offset) const;

 private:
  struct Mark {
    int64_t time;
    Phase phase;
    uint32_t layer;
  };

  void add(const Mark& next);

  size_t ranks_;
  bool wants_timeline_;
  bool keeps_timeline_ = false;
  Mark last_{};
  std::vector<Mark> timeline_;
  std::vector<std::pair<uint32_t, uint32_t>> steps_;  ///< Their tokens and outputs.
  std::vector<int64_t> layer_nanoseconds_;
};

}  // namespace numoe::engine
