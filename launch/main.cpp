#include <spdlog/spdlog.h>
#include <unistd.h>

#include <csignal>

#include "base/environment.h"
#include "base/error.h"
#include "comm/mpirun.h"
#include "comm/watchdog.h"
#include "launch/commands/commands.h"
#include "launch/front/front.h"
#include "launch/io/keyboard.h"
#include "launch/io/text_files.h"
#include "launch/ranks/hosts.h"
#include "launch/ranks/shutdown.h"
#include "launch/ranks/supervisor.h"
#include "tools/experiments/report.h"

namespace numoe::launch {
namespace {

void log_notes(const Options& options) {
  for (const std::string& note : options.notes) spdlog::warn("{}", note);
}

/// Empty if this process is the only rank.
std::vector<comm::HostRanks> choose_hosts(const LoadOptions& command, const Options& options) {
  const bool stays_here = command.hosts.most == 1;
  const std::vector<ListedHost> listed = stays_here ? std::vector<ListedHost>() : list_hosts(command.hosts);
  if (listed.size() < 2 && command.hosts.fabric != comm::Fabric{} && !stays_here)
    spdlog::warn("--interface and --transport do nothing without several --hosts");
  if (listed.empty()) {
    const size_t ranks = options.ranks != 0 ? options.ranks : natural_rank_count(command.engine.numa_nodes);
    if (ranks <= 1) return {};
    return {comm::HostRanks{"", ranks}};
  }
  if (listed.size() > 1) command.hosts.fabric.choose();
  // Logging in and starting MPI take some seconds even if all is well.
  constexpr double kLeastStartSeconds = 10;
  const double start_seconds = std::max(options.peer_timeout, kLeastStartSeconds);
  set_default(comm::kStartTimeoutVariable, std::to_string(start_seconds).c_str());
  std::vector<comm::HostRanks> hosts =
      query_hosts(listed, command.engine.numa_nodes, options.ranks, start_seconds);
  if (!command.engine.proportions.empty() && hosts[0].name != listed[0].name)
    throw Error("--tensor-split starts with the ranks of this host, {}; list it first", hosts[0].name);
  hosts.resize(std::min(hosts.size(), command.hosts.most));
  if (hosts.size() == 1) hosts[0].name.clear();
  return hosts;
}

void require_agreement_with_mpirun(const LoadOptions& command, size_t wanted, size_t started) {
  if (wanted != 0 && wanted != started)
    throw Error("mpirun started {} ranks, but --ranks says {}; leave --ranks out", started, wanted);
  if (!is_supervised() && command.hosts != HostOptions{}) {
    throw Error(
        "mpirun has already chosen the hosts and their link; start numoe without it, or leave out --hosts, "
        "--hostfile, --interface and --transport");
  }
}

/// Rank 0 could not open our pipes, nor read the terminal.
template <typename Command>
void read_text_files(const Command& command) {
  const auto read = [](const std::string& path, size_t most_bytes = kMostTextBytes) {
    if (!path.empty()) read_text_file(path, most_bytes);
  };
  read(command.engine.probe_name);
  if constexpr (requires { command.prompt; }) read(command.prompt.file);
  if constexpr (requires { command.system_prompt; }) read(command.system_prompt.file);
  if constexpr (requires { command.first_message; }) read(command.first_message.file);
  if constexpr (requires { command.answer; }) read(command.answer.gbnf.file);
  if constexpr (requires { command.template_file; }) read(command.template_file, kMostSettingBytes);
  if constexpr (requires { command.api_key_file; }) read(command.api_key_file, kMostSettingBytes);
}

template <typename Command>
int start_ranks(const Command& command, std::span<const comm::HostRanks> hosts,
                const std::vector<std::string>& arguments) {
  read_text_files(command);
  if constexpr (std::is_same_v<Command, ChatOptions>) {
    const Keyboard keyboard;
    return run_supervised(hosts, arguments, {keyboard.socket(), /*hides_terminal=*/true});
  }
  if constexpr (std::is_same_v<Command, ServeOptions>) comm::ask_for_grace_period();
  return run_supervised(hosts, arguments, {STDIN_FILENO});
}

template <typename Command>
int execute_on_ranks(const Command& command, const Options& options, engine::Rank& ranks,
                     const std::vector<std::string>& arguments) {
  if (comm::started_by_mpirun()) {
    require_agreement_with_mpirun(command, options.ranks, ranks.rank_count());
  } else if (const std::vector<comm::HostRanks> hosts = choose_hosts(command, options); !hosts.empty()) {
    return start_ranks(command, hosts, arguments);
  }
  log_notes(options);
  execute(command, ranks);
  return EXIT_SUCCESS;
}

int coordinate(engine::Rank& ranks, const std::vector<std::string>& arguments) {
  const std::optional<Options> options = parse_options(arguments);
  if (!options) return EXIT_SUCCESS;
  if (options->quiet) spdlog::set_level(spdlog::level::warn);
  ranks.set_peer_timeout(options->peer_timeout);
  tools::remember_command_line(arguments);
  if (const auto* bench = std::get_if<BenchOptions>(&options->command);
      bench != nullptr && !bench->part && (bench->rank_counts.size() > 1 || bench->measures_scaling)) {
    log_notes(*options);
    sweep_ranks(*bench, arguments);
    return EXIT_SUCCESS;
  }
  if (const auto* plan = std::get_if<PlanOptions>(&options->command);
      plan != nullptr && plan->is_imagined()) {
    log_notes(*options);
    plan_for_topology(*plan, options->ranks);
    return EXIT_SUCCESS;
  }
  if (const auto* serve = std::get_if<ServeOptions>(&options->command);
      serve != nullptr && serve->is_front()) {
    log_notes(*options);
    run_front(*options, ranks);
    return EXIT_SUCCESS;
  }
  const auto execute_command = [&]<typename Command>(const Command& command) {
    if constexpr (std::is_base_of_v<LoadOptions, Command>) {
      return execute_on_ranks(command, *options, ranks, arguments);
    } else {
      if (std::max(options->ranks, ranks.rank_count()) > 1) spdlog::info("this command needs only one rank");
      execute(command);
      return EXIT_SUCCESS;
    }
  };
  return std::visit(execute_command, options->command);
}

}  // namespace
}  // namespace numoe::launch

int main(int argc, char** argv) {
  numoe::launch::step_aside_if_init();
  std::signal(SIGXFSZ, SIG_IGN);  // A write beyond ulimit -f then fails like any other.
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (numoe::launch::answer_host_query(arguments)) return EXIT_SUCCESS;
  std::optional<numoe::launch::SupervisorLink> supervisor;
  const auto report = [&](int status) {
    if (supervisor) supervisor->report(status);
  };
  return numoe::coordinator::run_on_ranks(
      [&](numoe::engine::Rank& ranks) {
        return numoe::launch::coordinate(ranks, supervisor.emplace(arguments).arguments());
      },
      {numoe::launch::delay_shutdown, report});
}
