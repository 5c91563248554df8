#pragma once

#include <future>
#include <thread>

namespace numoe::comm {

/// The seconds that ranks may take to find each other.
inline constexpr const char* kStartTimeoutVariable = "NUMOE_START_TIMEOUT";

/// Ends this rank unless it is destroyed in time. It guards the start, when there is no Watchdog yet and MPI
/// would wait for ever for a host that it cannot reach.
class StartDeadline {
 public:
  StartDeadline();
  StartDeadline(const StartDeadline&) = delete;
  StartDeadline& operator=(const StartDeadline&) = delete;
  ~StartDeadline() { started_.set_value(); }

 private:
  std::promise<void> started_;
  std::jthread thread_;
};

}  // namespace numoe::comm
