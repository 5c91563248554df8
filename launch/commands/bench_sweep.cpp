// The sweeps of `bench` that change the ranks.

#include <spdlog/spdlog.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/socket.h"
#include "comm/mpirun.h"
#include "launch/commands/bench_report.h"
#include "launch/commands/commands.h"
#include "launch/ranks/hosts.h"
#include "node/machine.h"
#include "tools/child.h"
#include "tools/experiments/scaling.h"

namespace numoe::launch {
namespace {

struct RankSetting {
  std::string name;
  size_t ranks = 0;
  size_t hosts = 0;
  std::vector<std::string> arguments = {};
};

/// 1, 2, 4 and so on, and then `most`.
std::vector<size_t> doublings(size_t most) {
  std::vector<size_t> counts;
  for (size_t count = 1; count < most; count *= 2) counts.push_back(count);
  counts.push_back(most);
  return counts;
}

std::vector<RankSetting> list_rank_settings(const BenchOptions& options, const node::Topology& topology) {
  std::vector<RankSetting> settings;
  for (const size_t ranks : options.rank_counts)
    settings.push_back({fmt::format("{} rank{}", ranks, ranks == 1 ? "" : "s"), ranks});
  if (!settings.empty()) return settings;
  const std::vector<unsigned> nodes = topology.usable_nodes();
  for (const size_t count : doublings(std::max<size_t>(nodes.size(), 1))) {
    RankSetting& setting =
        settings.emplace_back(RankSetting{fmt::format("{} of this host's NUMA nodes", count), 0, 1});
    if (count < nodes.size())
      setting.arguments = {"--numa-nodes", node::format_list(std::span(nodes).first(count))};
  }
  for (const size_t hosts : doublings(list_hosts(options.hosts).size())) {
    if (hosts > 1) settings.push_back({fmt::format("{} hosts", hosts), 0, hosts});
  }
  return settings;
}

/// Returns whether it succeeded.
bool run_part(std::vector<std::string> command, const RankSetting& setting, size_t round,
              FunctionRef<void(tools::Record)> take) {
  command.insert(command.begin(), comm::own_program());
  command.insert(command.end(), setting.arguments.begin(), setting.arguments.end());
  command.push_back(fmt::format("--sweep-part={},{},{}", round, setting.ranks, setting.hosts));
  const auto [ours, its] = socket_pair();
  const pid_t child = tools::start_child(command, its, STDERR_FILENO);
  close(its);
  for (std::string line; !(line = receive_line(ours)).empty();) take(tools::Record::parse(line));
  close(ours);
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

void run_rounds(const BenchOptions& options, const std::vector<std::string>& command,
                std::vector<RankSetting> settings, FunctionRef<void(tools::Record)> take) {
  for (size_t round = 0; round < options.repetitions; ++round) {
    std::erase_if(settings, [&](const RankSetting& setting) {
      spdlog::info("round {} of {}, on {}", round + 1, options.repetitions, setting.name);
      if (run_part(command, setting, round, take)) return false;
      // A model may be too large for the first few.
      if (!options.measures_scaling || round != 0 || &setting == &settings.back())
        throw Error("the sweep ends at {}; see the error above", setting.name);
      spdlog::warn("the curve leaves out {}; see the error above", setting.name);
      return true;
    });
  }
}

}  // namespace

void sweep_ranks(const BenchOptions& given, const std::vector<std::string>& arguments) {
  if (comm::started_by_mpirun())
    throw Error("mpirun has fixed the number of ranks; start numoe without it to sweep them");
  if (!given.trace_file.empty()) throw Error("--trace follows one setting; give --ranks one number");
  if (given.measures_scaling &&
      std::max({given.threads.size(), given.attentions.size(), given.expert_modes.size(),
                given.split_modes.size(), given.links.all().size(), given.model_paths.size(),
                given.batch_tokens.size(), given.key_types.size(), given.value_types.size()}) > 1)
    throw Error(
        "--scaling draws one curve for each test; give it one -t, one placement and one link, model, -b and "
        "cache type");
  BenchOptions options = given;
  std::vector<std::string> command = arguments;
  if (options.measures_scaling && options.report_file.empty())
    command.insert(command.end(), {"--report", options.report_file = "numoe-scaling.html"});
  BenchReport report(options);
  const node::Topology topology = node::Machine().topology().confined_to(options.engine.numa_nodes);
  if (options.rank_counts.empty() && topology.usable_nodes().size() > 1 && options.threads.front() != 0)
    throw Error(
        "-t would give every point of the curve the same threads; leave it out, so that each uses its nodes' "
        "cores");
  std::optional<tools::ScalingModel> synthetic;
  if (options.measures_scaling && options.model.path.empty() && options.model.hub_name.empty()) {
    if (list_hosts(options.hosts).size() > 1) {
      throw Error(
          "each host needs the model; on each, run numoe synth --shape glm-4.7 --layers 4 /tmp/g.gguf, and "
          "then add -m "
          "/tmp/g.gguf");
    }
    command.insert(command.end(), {"-m", synthetic.emplace(topology).path()});
  }
  try {
    run_rounds(options, command, list_rank_settings(options, topology), [&](tools::Record record) {
      if (synthetic && record.contains("model_filename")) record["model_filename"] = synthetic->title();
      report.take(record);
    });
  } catch (const Error&) {
    report.finish();
    throw;
  }
  report.finish();
  if (!options.measures_scaling) return;
  const std::string summary = tools::describe_scaling(report.report().content(), topology);
  report.report().set_summary(summary);
  if (options.output == Output::kText) print_result(summary);
  spdlog::info("the curve is in '{}'", options.report_file);
}

}  // namespace numoe::launch
