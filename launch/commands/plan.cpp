#include <spdlog/spdlog.h>

#include "base/file.h"
#include "coordinator/loading/hardware.h"
#include "coordinator/loading/loading.h"
#include "engine/rank/handshake.h"
#include "launch/commands/commands.h"
#include "launch/ranks/hosts.h"
#include "tools/experiments/plan_report.h"
#include "tools/synth/shapes.h"

namespace numoe::launch {
namespace {

/// A shape's file has a header, and a hole in place of the weights.
gguf::ModelFile open_header(const PlanOptions& options) {
  if (options.shape.empty()) return gguf::ModelFile(model_path(options.model));
  const tools::ModelShape& shape = tools::shape_named(options.shape);
  tools::RandomModel model(tools::Mix::named(options.type), 1);
  tools::ShapeSizes sizes = shape.real_sizes;
  if (options.engine.speculation.type == coordinator::Speculation::kMtp) shape.add_mtp_block(sizes);
  shape.describe(model, sizes);
  const MemoryFile file;
  model.writer().write_hollow(file.path());
  return gguf::ModelFile(file.path());
}

node::Topology imagine_topology(const PlanOptions& options) {
  if (options.machine) return options.machine->topology();
  return options.topology == "x3950" ? node::Topology::x3950() : node::read_topology(options.topology);
}

/// With a `host_count` of 0, the hosts are those of the options.
engine::Hardware imagine_hardware(const PlanOptions& options, size_t host_count, size_t total_ranks) {
  const node::Topology topology = imagine_topology(options).confined_to(options.engine.numa_nodes);
  const std::string name =
      options.machine ? options.machine->cpu : std::filesystem::path(options.topology).stem().string();
  std::vector<ListedHost> listed = list_hosts(options.hosts);
  for (size_t host = 0; host < host_count; ++host) listed.push_back({fmt::format("{}-{}", name, host + 1)});
  if (listed.empty()) listed.push_back({name});
  const std::vector natural(listed.size(), node::natural_rank_count(topology, topology.cpus()));

  engine::Hardware hardware;
  for (const comm::HostRanks& host : deal_ranks(listed, natural, total_ranks)) {
    hardware.hosts.push_back(Range{0, host.ranks}.shifted(hardware.ranks.size()));
    const auto bindings =
        node::assign_bindings(topology, std::vector(host.ranks, topology.cpus()), options.engine.threads);
    std::ranges::move(engine::describe_bindings(topology, bindings, host.name),
                      std::back_inserter(hardware.ranks));
  }
  hardware.hosts = comm::divide_hosts(hardware.hosts, options.engine.ranks_per_host);
  for (control::Resources& rank : hardware.ranks) {
    if (options.machine) *rank.mutable_speeds() = options.machine->speeds_of(rank);
    if (options.socket_bandwidth != 0)
      *rank.mutable_speeds() = engine::usual_speeds(rank, options.socket_bandwidth * 1e9);
  }
  return hardware;
}

class Planning {
 public:
  explicit Planning(const PlanOptions& options)
      : options_(options),
        workload_{.depth = options.depth},
        file_(open_header(options)),
        engine_(model_options(options)) {
    engine_.context = choose_context(file_, options.engine);
    if (options.depth >= engine_.context)
      throw Error("-d {} is beyond the context of {}; lower it or raise -c", options.depth, engine_.context);
    if (options.engine.context == 0) engine_.least_context = options.depth + coordinator::kLeastAnswerTokens;
    load_ = outline_load(file_, engine_);
  }

  [[nodiscard]] const gguf::ModelFile& file() const { return file_; }
  [[nodiscard]] const control::Load& load() const { return load_; }

  /// Adds a plan for each link. The choice is the one that a run would make, which knows only the `surveyed`
  /// hardware.
  void add(engine::Hardware surveyed, const std::optional<engine::Hardware>& measured = {}) {
    if (plans_.empty()) coordinator::warn_of_shortfalls(surveyed);
    apply_probe(engine_, surveyed);
    std::vector<ModelOptions> settings{engine_};
    if (surveyed.hosts.size() > 1) vary(settings, &ModelOptions::link, options_.links.all());
    const std::string model = options_.shape.empty() ? file_.name() : options_.shape + " " + options_.type;
    for (const ModelOptions& setting : settings) {
      control::Load load = outline_load(file_, setting);
      const engine::Hardware hardware = coordinator::with_emulation(measured.value_or(surveyed), load);
      const engine::ModelFiles files(file_, load);
      add_gpu(files, setting, surveyed, load, described_cards());
      std::vector<engine::Proposal> proposals = propose_placements(files, load, setting, surveyed, measured);
      for (engine::Proposal& proposal : proposals) {
        if (measured || workload_.depth != 0)
          proposal.forecast = engine::forecast(files, proposal.load, hardware, workload_);
      }
      if (plans_.empty()) coordinator::warn_of_idle_cores(files, proposals[0], hardware);
      plans_.push_back(
          {model, file_, hardware, measured || !engine_.probe_name.empty(), workload_, proposals});
      if (load.has_gpu())
        plans_.back().cards = engine::measure_gpu_needs(files, proposals[0].load, hardware.hosts);
    }
  }

  void print() const {
    if (engine_.link &&
        std::ranges::all_of(plans_, [](const auto& plan) { return plan.hardware.hosts.size() == 1; }))
      spdlog::warn("the link does nothing with one host; add --host-count 2, or more --ranks");
    print_result(options_.output == Output::kJson ? tools::plans_as_json(plans_)
                                                  : tools::plans_as_text(plans_));
    if (const engine::Proposal& chosen = plans_[0].proposals[0];
        plans_.size() == 1 && !chosen.shortage.empty())
      spdlog::warn("{}", coordinator::describe_shortage(chosen));
  }

 private:
  [[nodiscard]] coordinator::DescribedCards described_cards() const {
    if (options_.gpus.empty() && !options_.is_imagined()) return std::nullopt;
    std::vector<backend::Card> cards = options_.gpus;
    for (backend::Card& card : cards) {
      if (options_.pcie_bandwidth != 0) card.speeds.link_bytes = options_.pcie_bandwidth * 1e9;
    }
    return cards;
  }

  const PlanOptions& options_;
  engine::Workload workload_;
  gguf::ModelFile file_;
  ModelOptions engine_;
  control::Load load_;
  std::vector<tools::PlanReport> plans_;
};

}  // namespace

void execute(const PlanOptions& options, engine::Rank& ranks) {
  if (!options.host_counts.empty())
    throw Error(
        "--host-count is for hosts that aren't there; add --machine or --topology, or name real ones with "
        "--hosts");
  Planning planning(options);
  const engine::Hardware surveyed = coordinator::survey_hardware(ranks, planning.load());
  if (options.engine.probe_name.empty())
    planning.add(surveyed, coordinator::survey_hardware(ranks, planning.load(), &planning.file()));
  else
    planning.add(surveyed);
  planning.print();
}

void plan_for_topology(const PlanOptions& options, size_t total_ranks) {
  if (!options.engine.kernels.empty() || options.hosts.fabric != comm::Fabric{})
    spdlog::warn(
        "--kernels, --interface and --transport do nothing with --topology or --machine, whose speeds are "
        "assumed");
  Planning planning(options);
  for (const size_t hosts : options.host_counts.empty() ? std::vector<size_t>{0} : options.host_counts)
    planning.add(imagine_hardware(options, hosts, total_ranks));
  planning.print();
}

}  // namespace numoe::launch
