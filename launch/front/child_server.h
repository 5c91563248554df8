#pragma once

#include <sys/types.h>

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "node/machine.h"

namespace numoe::launch {

/// A `numoe serve` that only this process can reach, and that ends with it. Its log joins ours.
class ChildServer {
 public:
  struct Orders {
    std::string label;  ///< For the log.
    std::vector<std::string> arguments;
    node::CpuList cpus;
    double patience_seconds;
    // A thread of its own calls these, and ends with `on_end`.
    std::function<void(size_t context)> on_ready;
    std::function<void(const std::string& socket_name)> on_silence;
    std::function<void(const std::string& cause)> on_end;
  };

  ChildServer(const node::Machine& machine, Orders orders);
  ChildServer(const ChildServer&) = delete;
  ChildServer& operator=(const ChildServer&) = delete;
  /// Requires that `on_end` has been called.
  ~ChildServer() { thread_.join(); }

  [[nodiscard]] const std::string& socket_name() const { return socket_name_; }
  void signal(int number);

 private:
  [[nodiscard]] std::string run(const node::Machine& machine);
  void follow_log(int pipe);
  void check_health();
  void pass_on(const std::string& line);

  Orders orders_;
  std::string socket_name_;
  std::string last_error_;
  bool is_ready_ = false;
  std::mutex mutex_;
  pid_t process_ = 0;  ///< Until it is reaped.
  int pending_signal_ = 0;
  std::thread thread_;
};

}  // namespace numoe::launch
