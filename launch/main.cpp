#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "base/error.h"
#include "comm/mpirun.h"
#include "engine/handshake.h"
#include "launch/commands/commands.h"
#include "launch/front/front.h"
#include "launch/inputs.h"

namespace numoe::launch {
namespace {

template <typename Command>
constexpr bool kRunsModel = requires(const Command& command) {
  command.engine;
};

size_t natural_rank_count() {
  const node::Machine machine;
  return node::natural_rank_count(machine.topology(), engine::permitted_cpus(machine));
}

template <typename Command>
int execute_on_ranks(const Command& command, size_t wanted, engine::Rank& ranks,
                     std::vector<std::string> arguments) {
  if (comm::started_by_mpirun()) {
    if (wanted != 0 && wanted != ranks.rank_count()) {
      throw Error("mpirun started {} ranks, but --ranks says {}; leave --ranks out", ranks.rank_count(),
                  wanted);
    }
  } else if (const size_t count = wanted != 0 ? wanted : natural_rank_count(); count > 1) {
    std::string input;
    if constexpr (requires { command.prompt; }) {
      // A rank cannot open our pipes, nor read the terminal.
      if (command.prompt.reads_standard_input() || std::filesystem::is_other(command.prompt.file)) {
        input = read_prompt_bytes(command.prompt);
        arguments.insert(arguments.end(), {"--file", "-"});
      }
    }
    return run_behind_front(count, arguments, input);
  }
  execute(command, ranks);
  return EXIT_SUCCESS;
}

int coordinate(engine::Rank& ranks, const std::vector<std::string>& arguments) {
  const std::optional<Options> options = parse_options(arguments);
  if (!options) return EXIT_SUCCESS;
  if (options->quiet) spdlog::set_level(spdlog::level::warn);
  ranks.set_peer_timeout(options->peer_timeout);
  const auto execute_command = [&]<typename Command>(const Command& command) {
    if constexpr (kRunsModel<Command>) {
      return execute_on_ranks(command, options->ranks, ranks, arguments);
    } else {
      if (std::max(options->ranks, ranks.rank_count()) > 1) spdlog::info("this command needs only one rank");
      execute(command);
      return EXIT_SUCCESS;
    }
  };
  return std::visit(execute_command, options->command);
}

int run_rank(const comm::World& world, engine::Rank& rank, const std::vector<std::string>& arguments) {
  if (world.rank() != 0) {
    spdlog::set_level(spdlog::level::warn);
    return rank.follow();
  }
  const FrontLink front(arguments);
  int exit_status = EXIT_FAILURE;
  try {
    exit_status = coordinate(rank, front.arguments());
  } catch (const std::runtime_error& error) {
    spdlog::error("{}", error.what());
  }
  rank.shut_down(exit_status);
  front.report(exit_status);
  return exit_status;
}

}  // namespace
}  // namespace numoe::launch

int main(int argc, char** argv) {
  spdlog::set_default_logger(spdlog::stderr_color_mt("numoe"));
  spdlog::set_pattern("%^%l%$: %v");
  const numoe::comm::World world;
  if (const std::string mismatch = world.mismatch(); !mismatch.empty()) {
    if (world.rank() == 0) spdlog::error("{}", mismatch);
    return EXIT_FAILURE;
  }
  // It outlives the handler: its end is collective, and the others would not come.
  std::optional<numoe::engine::Rank> rank;
  try {
    return numoe::launch::run_rank(world, rank.emplace(world), {argv + 1, argv + argc});
  } catch (const std::exception& error) {
    spdlog::critical("rank {} failed: {}", world.rank(), error.what());
    world.abort(EXIT_FAILURE);
  }
}
