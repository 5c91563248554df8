// MPI cannot change its number of ranks, so a sweep over that runs numoe anew for each.

#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/socket.h"
#include "comm/mpirun.h"
#include "launch/commands/bench_report.h"
#include "launch/commands/commands.h"
#include "launch/experiments/setting.h"
#include "launch/front/child.h"

namespace numoe::launch {

void sweep_rank_counts(const BenchOptions& options, const std::vector<std::string>& arguments) {
  if (comm::started_by_mpirun())
    throw Error("mpirun has fixed the number of ranks; start numoe without it to sweep --ranks");
  if (!options.trace_file.empty()) throw Error("--trace follows one setting; give --ranks one number");
  BenchReport report(options);
  for (const size_t count : options.rank_counts) {
    setenv(kSweptRanksVariable, std::to_string(count).c_str(), 1);
    std::vector<std::string> command = arguments;
    command.insert(command.begin(), comm::own_program());
    const auto [ours, its] = socket_pair();
    const pid_t child = start_child(command, its, STDERR_FILENO);
    close(its);
    for (std::string line; !(line = receive_line(ours)).empty();) report.take(Record::parse(line));
    close(ours);
    if (int status = 0; waitpid(child, &status, 0) != child || status != 0) {
      report.finish();
      throw Error("the sweep ends at {} ranks; see the error above", count);
    }
  }
  report.finish();
}

}  // namespace numoe::launch
