#include "comm/start_deadline.h"

#include <spdlog/spdlog.h>

#include "base/environment.h"
#include "comm/mpirun.h"
#include "comm/watchdog.h"

namespace numoe::comm {

StartDeadline::StartDeadline() {
  if (!started_by_mpirun()) return;
  const double given = std::strtod(environment_or(kStartTimeoutVariable, "").c_str(), nullptr);
  const double seconds = given > 0 ? given : kDefaultPeerTimeout;
  // Rank 0 speaks first, so that the fault is usually reported once.
  const double delay = environment_or("OMPI_COMM_WORLD_RANK", "") == "0" ? 0 : 1;
  thread_ = std::jthread([seconds, delay, launcher = find_launcher(), started = started_.get_future()] {
    if (started.wait_for(std::chrono::duration<double>(seconds + delay)) == std::future_status::ready) return;
    spdlog::error(
        "the ranks have not reached each other within {} s; choose an --interface that joins all hosts, and "
        "let their firewalls pass TCP between them",
        seconds);
    end_launcher_soon(launcher);
    std::_Exit(EXIT_FAILURE);
  });
}

}  // namespace numoe::comm
