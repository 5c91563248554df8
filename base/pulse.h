#pragma once

#include <atomic>
#include <cstdint>

#include "base/counter.h"

namespace numoe {

/// How a rank's main thread is doing. Only that thread writes it, and a watchdog reads it.
class alignas(kFalseSharingBytes) Pulse {
 public:
  enum class State : uint32_t {
    kResting,  ///< Between commands, or in a call of the system that may take any time.
    kWorking,
    kWaiting,  ///< For another rank.
  };

  /// Sets the state until the end of a scope.
  class Scope {
   public:
    Scope(Pulse& pulse, State state) : pulse_(pulse), before_(pulse.state()) { pulse_.enter(state); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { pulse_.enter(before_); }

   private:
    Pulse& pulse_;
    State before_;
  };

  void beat() { beats_.store(beats() + 1, std::memory_order_relaxed); }

  [[nodiscard]] uint64_t beats() const { return beats_.load(std::memory_order_relaxed); }
  [[nodiscard]] State state() const { return state_.load(std::memory_order_relaxed); }

 private:
  void enter(State state) {
    state_.store(state, std::memory_order_relaxed);
    beat();
  }

  std::atomic<uint64_t> beats_{0};
  std::atomic<State> state_{State::kResting};
};

}  // namespace numoe
