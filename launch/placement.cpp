#include "launch/placement.h"

#include <spdlog/spdlog.h>

#include "base/error.h"
#include "comm/mpirun.h"
#include "engine/forecast/speeds.h"
#include "launch/drafter_choice.h"
#include "launch/rope_options.h"

namespace numoe::launch {
namespace {

std::optional<bool> wish_for(const std::string& option, const char* unusual) {
  return option == "auto" ? std::nullopt : std::optional(option == unusual);
}

engine::Hardware ask_ranks(engine::Rank& ranks, const control::Load& load,
                           const gguf::ModelFile* measured_for) {
  engine::Hardware hardware{
      .ranks = {}, .hosts = comm::divide_hosts(ranks.hosts(), load.ranks_per_host()), .is_real = true};
  const bool spans_hosts = hardware.hosts.size() > 1;
  control::Survey survey;
  *survey.mutable_load() = load;
  survey.mutable_load()->clear_link();
  survey.set_measures_link(spans_hosts || (measured_for != nullptr && ranks.rank_count() > 1));
  if (measured_for != nullptr) *survey.mutable_trials() = engine::trials_for(*measured_for);
  const std::vector<control::RankReport> reports = ranks.survey(survey);
  for (const control::RankReport& report : reports) hardware.ranks.push_back(report.resources());
  if (survey.measures_link()) {
    (spans_hosts ? hardware.between_hosts : hardware.within_host) = {reports[0].link_latency(),
                                                                     reports[0].link_bytes_per_second()};
  }
  return hardware;
}

}  // namespace

void set_link(control::Load& load, const comm::EmulatedLink& link) {
  load.mutable_link()->set_latency(link.latency);
  load.mutable_link()->set_jitter(link.jitter);
  load.mutable_link()->set_bytes_per_second(link.bytes_per_second);
}

control::Load outline_ranks(const EngineOptions& options, const LoadSizes& sizes) {
  constexpr uint32_t kCpuStepTokens = 512;
  control::Load load;
  load.set_threads_per_host(sizes.threads);
  load.set_ranks_per_host(options.ranks_per_host);
  if (const std::vector<comm::EmulatedLink> links = options.links.all(); !links.empty()) {
    set_link(load, links[0]);
    // On one machine, the link is between its ranks.
    if (options.ranks_per_host == 0 && options.hosts == HostOptions{} && !comm::spans_hosts())
      load.set_ranks_per_host(1);
  }
  load.mutable_numa_nodes()->Add(options.numa_nodes.begin(), options.numa_nodes.end());
  load.set_locks_weights(options.locks_weights);
  load.set_instruction_set(options.kernels == "auto" ? "" : options.kernels);
  load.set_context(sizes.context);
  load.set_max_sequences(sizes.sequences);
  load.set_max_step_tokens(options.step_tokens_or(sizes.step_tokens, kCpuStepTokens));
  load.set_max_step_outputs(sizes.sequences * sizes.outputs_each);
  load.set_key_type(options.key_type);
  load.set_value_type(options.value_type);
  return load;
}

control::Load outline_load(const gguf::ModelFile& file, const EngineOptions& options,
                           const LoadSizes& sizes) {
  control::Load load = outline_ranks(options, sizes);
  load.set_model_path(file.name());
  add_rope_overrides(file, options.rope, load);
  add_drafter(file, options.speculation, load);
  return load;
}

bool choice_needs_pace(const gguf::ModelFile& file, const EngineOptions& options,
                       const engine::Hardware& hardware) {
  return hardware.hosts.size() > 1 && options.probe_file.empty() && file.weight_bytes() > kGiB &&
         (options.split_mode == "auto" || options.attention == "auto");
}

engine::Hardware at_pace_of(const engine::Hardware& measured, engine::Hardware hardware) {
  const auto scale = [&](auto get, auto set) {
    double real = 0;
    double assumed = 0;
    for (const control::Resources& rank : measured.ranks) real += (rank.speeds().*get)();
    for (const control::Resources& rank : hardware.ranks) assumed += (rank.speeds().*get)();
    for (control::Resources& rank : hardware.ranks)
      (rank.mutable_speeds()->*set)((rank.speeds().*get)() * real / assumed);
  };
  scale(&control::Speeds::bytes, &control::Speeds::set_bytes);
  scale(&control::Speeds::core_bytes, &control::Speeds::set_core_bytes);
  scale(&control::Speeds::multiply_adds, &control::Speeds::set_multiply_adds);
  for (control::Resources& rank : hardware.ranks)
    *rank.mutable_speeds()->mutable_costs() = measured.ranks[0].speeds().costs();
  return hardware;
}

engine::Hardware with_emulation(engine::Hardware hardware, const control::Load& load) {
  const control::Link& link = load.link();
  comm::Link& real = hardware.between_hosts;
  const double latency = link.latency() + link.jitter() / 2;
  const double rate = link.bytes_per_second() != 0 ? link.bytes_per_second() : INFINITY;
  // See Network::hold_back_receives.
  if (hardware.is_real && hardware.ranks.front().host() != hardware.ranks.back().host())
    real = {real.latency + latency, 1 / (1 / real.bytes_per_second + 1 / rate)};
  else if (hardware.is_real)
    real = {std::max(real.latency, latency), std::min(real.bytes_per_second, rate)};
  else if (load.has_link())
    real = {latency, std::min(rate, hardware.within_host.bytes_per_second)};
  return hardware;
}

engine::Hardware survey_hardware(engine::Rank& ranks, const control::Load& load) {
  return ask_ranks(ranks, load, nullptr);
}

engine::Hardware measure_hardware(engine::Rank& ranks, const gguf::ModelFile& file,
                                  const control::Load& load) {
  return ask_ranks(ranks, load, &file);
}

void warn_of_shortfalls(const engine::Hardware& hardware) {
  const bool has_one_host = hardware.ranks.front().host() == hardware.ranks.back().host();
  for (const control::Resources& rank : hardware.ranks) {
    for (const std::string& line : rank.shortfalls())
      spdlog::warn("{}{}", has_one_host ? "" : fmt::format("on {}: ", rank.host()), line);
  }
}

std::vector<engine::Proposal> propose_placements(const engine::ModelFiles& files, const control::Load& load,
                                                 const engine::Hardware& hardware,
                                                 const EngineOptions& options, size_t least_context) {
  const engine::Wishes wishes{wish_for(options.attention, "coordinator"), wish_for(options.experts, "whole"),
                              wish_for(options.split_mode, "layer"), options.proportions, least_context};
  if (!wishes.proportions.empty() && wishes.proportions.size() != hardware.ranks.size()) {
    throw Error("--tensor-split has {} numbers, but there are {} ranks; give one for each, or leave it out",
                wishes.proportions.size(), hardware.ranks.size());
  }
  if (!wishes.proportions.empty() && std::ranges::max(wishes.proportions) == 0)
    throw Error("--tensor-split gives no rank anything; make a number above 0");
  if (wishes.split_by_layer == true && hardware.hosts.size() == 1)
    spdlog::warn("--split-mode layer does nothing on one host, whose sockets always share every layer");
  else if (wishes.split_by_layer == true && load.has_gpu())
    throw Error("--split-mode layer does not work with a GPU yet; leave it or -ngl out");
  std::vector<engine::Proposal> proposals = engine::propose(files, load, hardware, wishes);
  if (proposals[0].shortage.empty() || !drafter_is_optional(options.speculation, load)) return proposals;
  control::Load bare = load;
  bare.clear_drafter();
  proposals = engine::propose(files, bare, hardware, wishes);
  if (proposals[0].shortage.empty()) spdlog::warn("drafting without the MTP block, for lack of memory");
  return proposals;
}

std::string describe_shortage(const engine::Proposal& proposal) {
  return fmt::format(
      "the model needs {}; free some memory, lower -c or -ub, leave a full node out with --numa-nodes, or "
      "use a smaller model",
      proposal.shortage);
}

}  // namespace numoe::launch
