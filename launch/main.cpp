#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "base/error.h"
#include "comm/mpirun.h"
#include "engine/handshake.h"
#include "launch/commands/commands.h"
#include "launch/inputs.h"

namespace numoe::launch {
namespace {

template <typename Command>
constexpr bool kRunsModel = std::is_same_v<Command, RunOptions> || std::is_same_v<Command, BenchOptions>;

size_t natural_rank_count() {
  const node::Machine machine;
  return node::natural_rank_count(machine.topology(), engine::permitted_cpus(machine));
}

/// Returns only if this job already has the ranks that the command needs.
template <typename Command>
void start_ranks(const Command& command, size_t wanted, size_t present,
                 const std::vector<std::string>& arguments) {
  if (comm::started_by_mpirun()) {
    if (wanted != 0 && wanted != present)
      throw Error("mpirun started {} ranks, but --ranks says {}; leave --ranks out", present, wanted);
    return;
  }
  const size_t ranks = wanted != 0 ? wanted : natural_rank_count();
  if (ranks == 1) return;
  model_path(command.model);  // A download draws its progress better from here than from under mpirun.
  bool forward_input = false;
  if constexpr (requires { command.prompt; }) forward_input = command.prompt.reads_standard_input();
  comm::relaunch({ranks, arguments, forward_input});
}

void coordinate(engine::Rank& ranks, const std::vector<std::string>& arguments) {
  const std::optional<Options> options = parse_options(arguments);
  if (!options) return;
  if (options->quiet) spdlog::set_level(spdlog::level::warn);
  const auto execute_command = [&]<typename Command>(const Command& command) {
    if constexpr (kRunsModel<Command>) {
      start_ranks(command, options->ranks, ranks.rank_count(), arguments);
      execute(command, ranks);
    } else {
      if (std::max(options->ranks, ranks.rank_count()) > 1) spdlog::info("this command needs only one rank");
      execute(command);
    }
  };
  std::visit(execute_command, options->command);
}

int run_rank(const comm::World& world, const std::vector<std::string>& arguments) {
  engine::Rank rank(world);
  if (world.rank() != 0) {
    spdlog::set_level(spdlog::level::warn);
    return rank.follow();
  }
  int exit_status = EXIT_SUCCESS;
  try {
    coordinate(rank, arguments);
  } catch (const std::runtime_error& error) {
    spdlog::error("{}", error.what());
    exit_status = EXIT_FAILURE;
  }
  rank.shut_down(exit_status);
  return exit_status;
}

}  // namespace
}  // namespace numoe::launch

int main(int argc, char** argv) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("numoe"));
  spdlog::set_pattern("%^%l%$: %v");
  const numoe::comm::World world;
  try {
    return numoe::launch::run_rank(world, numoe::comm::program_arguments(argc, argv));
  } catch (const std::exception& error) {
    spdlog::critical("rank {} failed: {}", world.rank(), error.what());
    world.abort(EXIT_FAILURE);
  }
}
