#include <spdlog/spdlog.h>

#include <map>
#include <set>

#include "coordinator/loading/hardware.h"
#include "coordinator/loading/loading.h"
#include "launch/commands/bench_report.h"
#include "launch/commands/commands.h"
#include "tools/experiments/bench.h"
#include "tools/experiments/probe.h"
#include "tools/experiments/trace.h"

namespace numoe::launch {
namespace {

using coordinator::Slots;
using coordinator::SplitMode;
using tools::BenchTest;

std::vector<BenchTest> list_tests(const BenchOptions& options) {
  if (options.pairs.size() % 2 != 0)
    throw Error("-pg has a number without a partner; write it as -pg PROMPT,GENERATED");
  std::vector<BenchTest> tests;
  for (const size_t depth : options.depths) {
    for (const size_t length : options.prompt_lengths) tests.push_back({length, 0, depth});
    for (const size_t sequences : options.sequences) {
      for (const size_t verified : options.verified_tokens) {
        for (const size_t length : options.generation_lengths)
          tests.push_back({0, length, depth, sequences, verified});
        for (size_t i = 0; i < options.pairs.size(); i += 2)
          tests.push_back({options.pairs[i], options.pairs[i + 1], depth, sequences, verified});
      }
    }
  }
  std::erase_if(tests, [](const BenchTest& test) { return test.tokens() == 0; });
  if (tests.empty()) throw Error("there is nothing to measure; give -p or -n a number above 0");
  if (std::ranges::max(options.sequences) * std::ranges::max(options.verified_tokens) >
      std::ranges::max(tests, {}, &BenchTest::step_tokens).step_tokens())
    throw Error("-npl and --n-verify apply to decoding, and no test decodes; give -n or -pg");
  for (const BenchTest& test : tests) {
    if (test.generated_tokens != 0 && test.generated_tokens < test.verified_tokens)
      throw Error("--n-verify {} is more than the {} tokens to decode; raise -n", test.verified_tokens,
                  test.generated_tokens);
  }
  return tests;
}

/// Decoding comes first at each depth, so that the prompt then takes the sequence to the next.
std::vector<BenchTest> list_sweep(const BenchOptions& options, size_t step_tokens) {
  // A card that streams experts may take steps as long as the whole sweep.
  constexpr size_t kMostUnaskedTokens = 2048;
  const size_t step = std::min(
      {step_tokens, options.swept_context, options.step_tokens[0] == 0 ? kMostUnaskedTokens : SIZE_MAX});
  const size_t generated =
      options.swept_generation != 0 ? options.swept_generation : std::max<size_t>(step / 4, 1);
  std::vector<BenchTest> tests;
  for (size_t depth = 0; depth + step <= options.swept_context; depth += step)
    tests.insert(tests.end(), {{0, generated, depth}, {step, 0, depth}});
  return tests;
}

/// Each placement with each link.
std::vector<ModelOptions> list_settings(const BenchOptions& options, const ModelOptions& usual) {
  std::vector<ModelOptions> settings{usual};
  vary(settings, &ModelOptions::split_mode, options.split_modes);
  vary(settings, &ModelOptions::attention, options.attentions);
  vary(settings, &ModelOptions::experts, options.expert_modes);
  vary(settings, &ModelOptions::link, options.links.all());
  return settings;
}

/// Equal for loads that run alike. Within a team of one rank, there is nothing to place.
std::string placement_key(const control::Load& load, size_t ranks) {
  return load.teams() >= ranks
             ? "each rank alone"
             : fmt::format("{} {} {} {}", coordinator::ranks_in_use(load), coordinator::split_mode_of(load),
                           coordinator::attention_of(load), coordinator::experts_of(load));
}

/// Runs the tests in each setting, and loads the model anew only where a setting needs that.
class Benchmark {
 public:
  Benchmark(const BenchOptions& options, const std::filesystem::path& model, engine::Rank& ranks,
            BenchReport& report)
      : options_(options), ranks_(ranks), model_(model), report_(report) {
    state_.warns_of_idle_cores = options.threads.size() == 1 && (!options.part || options.part->round == 0);
  }

  /// The settings are those of the options, with the threads and the sizes of `usual`.
  void run(const ModelOptions& usual, size_t repetitions) {
    repetitions_ = repetitions;
    batch_tokens_ = options_.batch_tokens.empty() ? tools::Record() : tools::Record(usual.batch_tokens);
    // A forecast is worth showing only with this machine's speeds.
    if (!machines_.contains(usual.threads) && (!options_.report_file.empty() || usual.link))
      measure_machine(usual);
    measured_ = machines_[usual.threads];
    std::set<std::string> done;
    for (const ModelOptions& setting : list_settings(options_, usual)) {
      const control::Load outline = outline_load(state_.file, setting);
      const bool has_these_sizes = state_.scheduler && outline.max_step_tokens() == loaded_step_tokens_ &&
                                   outline.threads_per_host() == state_.load.threads_per_host() &&
                                   outline.key_type() == state_.load.key_type() &&
                                   outline.value_type() == state_.load.value_type();
      const std::optional<control::Load> next =
          has_these_sizes ? std::optional(choose(setting, outline)) : std::nullopt;
      if (next && state_.hardware.hosts.size() == 1 && setting.split_mode == SplitMode::kLayer &&
          !std::exchange(has_warned_of_layers_, true))
        spdlog::warn("--split-mode layer is left out on one host; add --ranks-per-host 1");
      if (next && done.contains(point_key(*next))) continue;
      if (next && is_as_loaded(*next) &&
          next->least_pipelined_tokens() == state_.load.least_pipelined_tokens())
        state_.on_own_thread(
            [&](Slots& /*slots*/) { ranks_.emulate(*state_.load.mutable_link() = outline.link()); });
      else
        model_.load(ranks_, setting);
      loaded_step_tokens_ = outline.max_step_tokens();
      done.insert(point_key(state_.load));
      const bool is_auto = options_.split_modes == std::vector{usual.split_mode} &&
                           options_.attentions == std::vector{usual.attention} &&
                           options_.expert_modes == std::vector{usual.experts};
      run_tests(is_auto || is_as_loaded(choose(usual, outline)));
    }
  }

 private:
  [[nodiscard]] bool is_as_loaded(const control::Load& load) const {
    return placement_key(load, ranks_.rank_count()) == placement_key(state_.load, ranks_.rank_count());
  }

  [[nodiscard]] std::string point_key(const control::Load& load) const {
    return placement_key(load, ranks_.rank_count()) +
           (state_.hardware.hosts.size() > 1 ? load.link().SerializeAsString() : "");
  }

  void measure_machine(const ModelOptions& usual) {
    model_.stop();
    std::optional<engine::Hardware>& measured = machines_[usual.threads];
    control::Load load = outline_load(state_.file, usual);
    load.clear_link();
    const bool is_saved = !usual.probe_name.empty();
    if (options_.report_file.empty() || (options_.part && options_.part->round != 0)) {
      if (!is_saved) measured = coordinator::survey_hardware(ranks_, load, &state_.file);
      return;
    }
    const tools::Record probe = is_saved ? read_probe(usual) : tools::run_probe(ranks_, &state_.file, load);
    report_.take({{"probe", probe}});
    if (!is_saved)
      coordinator::take_figures(probe, measured.emplace(coordinator::survey_hardware(ranks_, load)));
  }

  /// Requires a loaded model, for its hardware.
  [[nodiscard]] control::Load choose(ModelOptions setting, const control::Load& outline) const {
    if (state_.hardware.hosts.size() == 1) setting.split_mode = SplitMode::kAuto;
    return propose_placements({state_.file, outline}, outline, setting, state_.hardware, measured_)[0].load;
  }

  [[nodiscard]] double forecast_seconds(const BenchTest& test) const {
    const control::Load& load = state_.load;
    if (test.step_tokens() != 1 || (!measured_ && options_.engine.probe_name.empty())) return 0;
    const engine::Workload workload{std::max<size_t>(test.prompt_tokens, 1), test.generated_tokens,
                                    test.depth};
    const engine::Forecast forecast =
        engine::forecast({state_.file, load}, load,
                         coordinator::with_emulation(measured_.value_or(state_.hardware), load), workload);
    return forecast.seconds_for(workload) - (test.prompt_tokens == 0 ? forecast.prompt_seconds : 0);
  }

  void run_tests(bool is_auto_choice) {
    const bool traces = !options_.trace_file.empty();
    const bool observes = traces || !options_.report_file.empty();
    tools::BenchTimer timer(model_, ranks_);
    std::vector<control::Observation> timelines(ranks_.rank_count());
    for (const BenchTest& test : options_.sweeps_context ? list_sweep(options_, state_.load.max_step_tokens())
                                                         : list_tests(options_)) {
      timer.fill_to_depth(test);
      if (options_.warm_up && (!options_.sweeps_context || test.depth == 0)) {
        timer.measure({std::min<size_t>(test.prompt_tokens, state_.load.max_step_tokens()),
                       std::min<size_t>(test.generated_tokens, 1), test.depth, test.sequences},
                      1);
      }
      if (observes) state_.on_own_thread([&](Slots& /*slots*/) { ranks_.begin_observing(traces); });
      tools::BenchResult result = timer.measure(test, repetitions_);
      tools::Record record = describe_test(state_, test);
      record["n_batch"] = batch_tokens_;
      result.forecast_seconds = forecast_seconds(test);
      result.is_auto_choice = is_auto_choice;
      record.update(describe_result(test, result));
      if (observes) {
        std::vector<control::Observation> observations;
        state_.on_own_thread([&](Slots& /*slots*/) { observations = ranks_.end_observing(); });
        record.update(tools::describe_use(observations));
        for (size_t rank = 0; rank < timelines.size(); ++rank) timelines[rank].MergeFrom(observations[rank]);
      }
      report_.take(record);
    }
    if (traces) tools::write_trace(timelines, options_.trace_file);
  }

  const BenchOptions& options_;
  engine::Rank& ranks_;
  coordinator::Model model_;
  coordinator::ModelState& state_ = model_.state();
  BenchReport& report_;
  std::map<uint32_t, std::optional<engine::Hardware>> machines_;  ///< By -t.
  std::optional<engine::Hardware> measured_;
  size_t repetitions_ = 0;
  tools::Record batch_tokens_;
  uint32_t loaded_step_tokens_ = 0;
  bool has_warned_of_layers_ = false;
};

/// Each combination of the options that change a load but are no placement, with room for every test.
std::vector<ModelOptions> list_sizes(const BenchOptions& options, const engine::Rank& ranks) {
  const std::vector<BenchTest> tests = list_tests(options);
  const size_t context = options.sweeps_context ? options.swept_context + options.swept_generation
                                                : std::ranges::max(tests, {}, &BenchTest::context).context();
  const auto sequences = static_cast<uint32_t>(std::ranges::max(tests, {}, &BenchTest::sequences).sequences);
  if (context > kMostPositions)
    throw Error("a test needs a context of {}, above the limit of {}; lower {}", context, kMostPositions,
                options.sweeps_context ? "-c or -n" : "-p, -n, -d or -npl");
  const auto verified = static_cast<uint32_t>(std::ranges::max(options.verified_tokens));
  const auto is_too_small = [&](uint32_t tokens) { return tokens != 0 && tokens < sequences * verified; };
  if (std::ranges::any_of(options.step_tokens, is_too_small) ||
      std::ranges::any_of(options.batch_tokens, is_too_small))
    throw Error("{} sequences{} do not fit in one step; raise -ub and -b", sequences,
                verified > 1 ? fmt::format(" of {} tokens", verified) : "");
  ModelOptions usual = model_options(options);
  usual.context = context;
  usual.slots = sequences;
  // A point of the curve must use all its ranks.
  if (options.measures_scaling && ranks.hosts().size() == 1) usual.proportions.assign(ranks.rank_count(), 1);
  // Such comparisons are of the CPUs' placements, which a card would hide.
  const bool compares_cpus =
      options.measures_scaling || options.attentions.size() > 1 || options.split_modes.size() > 1;
  if (compares_cpus && usual.gpu == coordinator::GpuOptions{}) usual.gpu.layers = 0;
  usual.scored_tokens = sequences * (verified - 1);
  std::vector<ModelOptions> sizes{usual};
  vary(sizes, &ModelOptions::batch_tokens, options.batch_tokens);
  vary(sizes, &ModelOptions::step_tokens, options.step_tokens);
  vary(sizes, &ModelOptions::key_type, options.key_types);
  vary(sizes, &ModelOptions::value_type, options.value_types);
  vary(sizes, &ModelOptions::threads, options.threads);
  return sizes;
}

}  // namespace

void execute(const BenchOptions& options, engine::Rank& ranks) {
  const std::vector<ModelOptions> sizes = list_sizes(options, ranks);
  const size_t settings = sizes.size() * list_settings(options, sizes[0]).size();
  if (!options.trace_file.empty() && (settings > 1 || options.model_paths.size() > 1))
    throw Error("--trace follows one setting; give one model, placement, link, cache type, -t, -b and -ub");
  tools::require_writable(options.trace_file, tools::kTraceFile, bench_inputs(options));
  std::vector<std::string> models = options.model_paths;
  if (models.empty()) models = {model_path(options.model)};
  // A mistyped name should not wait for the models before it.
  for (size_t index = 1; index < models.size(); ++index) const gguf::ModelFile opened(models[index]);
  BenchReport report(options);
  // Settings take their repetitions in turn, so that a busy minute does not fall on one of them alone.
  const bool takes_turns = options.part || settings > 1;
  const auto log_level = spdlog::default_logger()->level();
  for (const std::string& model : models) {
    spdlog::set_level(log_level);
    Benchmark benchmark(options, model, ranks, report);
    for (size_t round = 0; round < (takes_turns && !options.part ? options.repetitions : 1); ++round) {
      // Later rounds would only repeat the log.
      if (round != 0 || (options.part && options.part->round != 0)) spdlog::set_level(spdlog::level::warn);
      for (const ModelOptions& size : sizes) benchmark.run(size, takes_turns ? 1 : options.repetitions);
    }
  }
  report.finish();
}

}  // namespace numoe::launch
