#include "launch/loading.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "base/units.h"
#include "engine/load/keys.h"
#include "launch/gpu_choice.h"
#include "launch/rope_options.h"

namespace numoe::launch {
namespace {

constexpr uint32_t kCpuStepTokens = 512;
/// An expert is streamed once for each step, however many tokens it has.
constexpr uint32_t kGpuStepTokens = 2048;

/// As the kernel writes it: "0-17,144-161".
std::string format_cpus(std::span<const uint32_t> cpus) {
  std::string text;
  for (size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", cpus[first]);
    if (last > first) text += fmt::format("-{}", cpus[last]);
  }
  return text;
}

std::string describe_memory(const control::RankReport& report) {
  const std::string size = format_bytes(report.weight_bytes());
  if (report.nodes().empty()) return size + " of weights on no node in particular";
  const std::string measured = report.local_share() < 0
                                   ? "not measured"
                                   : fmt::format("{:.0f}% measured there", 100 * report.local_share());
  return fmt::format("{} of weights on node {} ({})", size, fmt::join(report.nodes(), "+"), measured);
}

void log_placement(const LoadedModel& model, double seconds) {
  const std::vector<control::RankReport>& reports = model.reports;
  spdlog::info("loaded in {:.1f} s: {} rank{}, attention {}, experts {}, {} kernels", seconds, reports.size(),
               reports.size() == 1 ? "" : "s", model.attention(), model.experts(),
               reports[0].instruction_set());
  for (size_t rank = 0; rank < reports.size(); ++rank) {
    const control::RankReport& report = reports[rank];
    spdlog::info("rank {} on {}: {} thread{} on CPU {}, {}, up to {} of cache", rank, report.host(),
                 report.threads(), report.threads() == 1 ? "" : "s",
                 format_cpus({report.cpus().data(), report.cpus().data() + report.cpus_size()}),
                 describe_memory(report), format_bytes(report.cache_bytes()));
  }
  if (std::ranges::any_of(reports, &control::RankReport::shares_cpus)) {
    spdlog::warn("there are more threads than CPUs for them, which is slow; lower --ranks or -t");
  }
  const auto unbound =
      std::ranges::find_if(reports, [](const auto& report) { return !report.binding_failure().empty(); });
  if (unbound != reports.end()) {
    spdlog::warn(
        "memory is not bound to its node ({}), so a full node may spill to others; allow mbind, in Docker "
        "with "
        "--cap-add SYS_NICE",
        unbound->binding_failure());
  }
}

}  // namespace

size_t LoadedModel::threads() const {
  size_t total = 0;
  for (const control::RankReport& report : reports) total += report.threads();
  return total;
}

LoadedModel load_model(engine::Rank& ranks, const gguf::ModelFile& file, const EngineOptions& options,
                       LoadSizes sizes) {
  LoadedModel model;
  control::Load& load = model.load;
  load.set_model_path(file.name());
  load.set_attention_on_coordinator(options.attention == "coordinator");
  load.set_whole_experts(options.experts == "whole");
  load.set_threads_per_host(sizes.threads);
  load.set_ranks_per_host(options.ranks_per_host);
  load.set_instruction_set(options.kernels == "auto" ? "" : options.kernels);
  load.set_context(sizes.context);
  load.set_max_sequences(sizes.sequences);
  load.set_max_step_outputs(sizes.scores_prompts ? 0 : sizes.sequences);
  load.set_key_type(options.key_type);
  load.set_value_type(options.value_type);
  add_rope_overrides(file, options.rope, load);

  spdlog::info("{}: {}, {:.2f} B parameters, {}", file.name(), engine::Keys(file.metadata()).architecture(),
               static_cast<double>(file.parameter_count()) / 1e9, format_bytes(file.weight_bytes()));
  const auto step_tokens = [&](uint32_t usual) {
    return std::min(sizes.step_tokens != kDefaultStepTokens ? sizes.step_tokens : usual,
                    options.batch_tokens);
  };
  const Stopwatch clock;
  ranks.unload();
  // A GPU's buffers take memory whether they are used or not.
  load.set_max_step_tokens(
      static_cast<uint32_t>(std::min<size_t>(step_tokens(kGpuStepTokens), sizes.context)));
  choose_gpu_load(file, options, {ranks.rank_count(), sizes.least_context}, load);
  if (!load.has_gpu()) load.set_max_step_tokens(step_tokens(kCpuStepTokens));
  model.reports = ranks.load(load);
  log_placement(model, clock.seconds());
  const auto on_this_host =
      std::ranges::count(model.reports, model.reports[0].host(), &control::RankReport::host);
  if (sizes.threads != 0 && sizes.threads < on_this_host) {
    spdlog::warn("-t {} is fewer than the host's {} ranks, so each has one thread", sizes.threads,
                 on_this_host);
  }
  return model;
}

}  // namespace numoe::launch
