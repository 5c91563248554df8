#pragma once

// When numoe starts its own ranks, the process that the user started stays in front of mpirun. It lends its
// standard streams to rank 0, since mpirun's forwarding reorders them and hides write errors, and it shows
// mpirun's own output only if a rank is lost.

#include <optional>
#include <string>
#include <vector>

#include "comm/mpirun.h"
#include "launch/front/stream_socket.h"

namespace numoe::launch {

struct RankInput {
  int descriptor;               ///< Becomes rank 0's standard input.
  bool hides_terminal = false;  ///< From mpirun, which would end the ranks at Ctrl-C.
};

/// Runs the ranks, and returns the status to exit with. The first host is this one.
int run_behind_front(std::span<const comm::HostRanks> hosts, const std::vector<std::string>& arguments,
                     RankInput input);

bool is_behind_front();

/// The coordinator's side. If no front started it, this changes nothing.
class FrontLink {
 public:
  explicit FrontLink(std::vector<std::string> own_arguments);

  [[nodiscard]] const std::vector<std::string>& arguments() const { return arguments_; }
  void report(int exit_status) const;

 private:
  std::vector<std::string> arguments_;
  std::optional<StreamSocket> socket_;
};

}  // namespace numoe::launch
