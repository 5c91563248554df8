#pragma once

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "comm/fabric.h"
#include "comm/watchdog.h"
#include "coordinator/chat/chat_format.h"
#include "coordinator/model_options.h"
#include "tools/experiments/machine_sketch.h"

namespace numoe::launch {

using coordinator::kMostPositions;
using coordinator::ModelOptions;

/// At most one is set.
struct ModelChoice {
  std::string path;
  std::string hub_name;
};

struct PromptChoice {
  std::string text;
  std::string file;
  bool has_escapes = false;
};

inline constexpr uint32_t kMostRanks = 1024;

struct HostOptions {
  std::string list;
  std::string file;
  comm::Fabric fabric;
  size_t most = SIZE_MAX;  ///< Of the listed hosts to use, this one first.

  bool operator==(const HostOptions&) const = default;
};

enum class Output { kText, kJson, kJsonLines, kCsv };
enum class Colour { kAuto, kOn, kOff };

/// Multiplies the settings by the values of one of their members, if there are any.
template <typename Setting, typename Member, typename Value>
void vary(std::vector<Setting>& settings, Member Setting::*member, const std::vector<Value>& values) {
  if (values.empty()) return;
  for (const Setting& setting : std::exchange(settings, {})) {
    for (const Value& value : values) settings.emplace_back(setting).*member = value;
  }
}

/// Only `bench` and `plan` take more than one of each. A part that is given replaces the preset's.
struct LinkChoice {
  std::vector<coordinator::LinkOptions> presets;
  std::vector<double> latencies;
  std::vector<double> jitters;
  std::vector<double> bandwidths;

  /// Every combination; none without any option.
  [[nodiscard]] std::vector<coordinator::LinkOptions> all() const;
};

struct AnswerOptions : coordinator::AnswerDefaults {
  PromptChoice gbnf;
  std::set<std::string> replaced_keys;  ///< The "general.sampling." keys that options override.
};

/// Of a command that runs on the ranks. Each command turns on what it needs of the `engine`.
struct LoadOptions {
  ModelChoice model;
  ModelOptions engine{
      .scored_tokens = 0, .caches_prompts = false, .speculation = {.type = coordinator::Speculation::kNone}};
  HostOptions hosts;
  LinkChoice links;
};

struct RunOptions : LoadOptions {
  PromptChoice prompt;
  AnswerOptions answer;
  bool show_special = false;
  std::string logits_file;
  std::string draft_logits_file;
  std::string trace_file;
  std::string report_file;
};

struct AnsweringOptions : LoadOptions {
  AnswerOptions answer;
  coordinator::ChatSettings chat;
  std::string template_file;
};

struct ServeOptions : AnsweringOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8080;
  std::string alias;
  std::optional<std::string> api_keys;
  std::string api_key_file;
  std::string origins;
  std::string slot_folder;
  // Of a front.
  std::string models_preset;
  std::string models_folder;
  size_t most_models = 0;  ///< 0 is as many as fit.
  bool loads_on_demand = true;
  size_t replicas = 1;  ///< 0 lets the cost model choose.
  // Of a front's child.
  std::string front_socket;
  int front_process = 0;

  [[nodiscard]] bool lists_models() const { return !models_preset.empty() || !models_folder.empty(); }
  [[nodiscard]] bool is_front() const { return lists_models() || replicas != 1; }
};

struct ChatOptions : AnsweringOptions {
  PromptChoice system_prompt;
  PromptChoice first_message;
  bool is_single_turn = false;
  Colour colour = Colour::kAuto;
};

struct PerplexityOptions : LoadOptions {
  PromptChoice prompt;
  int64_t chunks = -1;
};

/// MPI cannot change its ranks, so a sweep over them runs numoe anew for each part, with a hidden option.
struct SweepPart {
  size_t round;
  size_t ranks;  ///< 0 is one for each NUMA node.
  size_t hosts;  ///< 0 is all.
};

struct BenchOptions : LoadOptions {
  std::vector<std::string> model_paths;  ///< `model` has the first.
  std::vector<uint32_t> batch_tokens;
  std::vector<coordinator::CacheType> key_types;
  std::vector<coordinator::CacheType> value_types;
  std::vector<uint32_t> threads{0};
  std::vector<uint32_t> step_tokens{0};
  std::vector<size_t> prompt_lengths{512};
  std::vector<size_t> generation_lengths{128};
  std::vector<size_t> pairs;  ///< A prompt's length, then a generation's, and so on.
  std::vector<size_t> depths{0};
  std::vector<size_t> sequences{1};
  std::vector<size_t> verified_tokens{1};
  size_t repetitions = 5;
  bool warm_up = true;
  Output output = Output::kText;
  std::vector<coordinator::AttentionSplit> attentions{coordinator::AttentionSplit::kAuto};
  std::vector<coordinator::ExpertSplit> expert_modes{coordinator::ExpertSplit::kAuto};
  std::vector<coordinator::SplitMode> split_modes{coordinator::SplitMode::kAuto};
  std::vector<size_t> rank_counts;
  bool measures_scaling = false;
  bool sweeps_context = false;
  size_t swept_context = 8192;
  size_t swept_generation = 0;  ///< 0 is a quarter of a step.
  std::optional<SweepPart> part;
  std::string trace_file;
  std::string report_file;
};

struct ProbeOptions : LoadOptions {
  Output output = Output::kText;
  std::string save_file;
};

struct PlanOptions : LoadOptions {
  std::string shape;
  std::string type = "q8_0";
  std::string topology;
  std::optional<tools::MachineSketch> machine;
  std::vector<size_t> host_counts;
  double socket_bandwidth = 0;  ///< In GB/s; 0 is the usual one.
  std::vector<backend::Card> gpus;
  double pcie_bandwidth = 0;  ///< Likewise.
  size_t depth = 0;
  Output output = Output::kText;

  [[nodiscard]] bool is_imagined() const { return !topology.empty() || machine; }
};

struct DoctorOptions {};

struct TokenizeOptions {
  ModelChoice model;
  PromptChoice prompt;
  bool no_bos = false;
  bool no_parse_special = false;
};

struct SynthOptions {
  std::string shape;
  std::string type = "q8_0";
  size_t layers = 0;
  size_t vocabulary = 0;
  size_t experts = 0;
  bool has_mtp_block = false;
  uint64_t seed = 1;
  bool dry_run = false;
  std::string path;
};

struct PullOptions {
  std::string hub_name;
};

struct WeightsOptions {
  bool frees = false;
  bool frees_all = false;
  std::string model_path;
};

/// An option as it was given.
struct Setting {
  std::string option;  ///< Its first long name.
  std::vector<std::string> words;
  std::vector<std::string> excluded_options = {};
};
using Settings = std::vector<Setting>;

/// The higher ones, after those of the lower that they neither repeat nor exclude.
Settings layered(Settings lower, const Settings& higher);
std::vector<std::string> words_of(const Settings& settings);

struct Options {
  size_t ranks = 0;  ///< 0 is one for each NUMA node.
  bool quiet = false;
  double peer_timeout = comm::kDefaultPeerTimeout;
  std::vector<std::string> notes;  ///< On the options that do nothing.
  // Of a command that runs on the ranks.
  Settings of_environment;
  Settings of_command_line;
  std::variant<RunOptions, ChatOptions, ServeOptions, BenchOptions, PerplexityOptions, PlanOptions,
               ProbeOptions, DoctorOptions, TokenizeOptions, SynthOptions, PullOptions, WeightsOptions>
      command;
};

/// Empty if the arguments only asked for help or the version, which has been printed. Throws an Error for bad
/// ones.
std::optional<Options> parse_options(std::vector<std::string> arguments);

/// For `serve`, from keys as in a preset: the names of options without their dashes, or of their variables.
/// Those that do nothing here get a line in `notes`. Throws an Error for an unknown one.
Settings settings_from_keys(const std::vector<std::pair<std::string, std::string>>& values,
                            std::vector<std::string>& notes);
/// Empty unless it is a word such as true, off or 1.
std::optional<bool> truth_of(const std::string& word);

}  // namespace numoe::launch
