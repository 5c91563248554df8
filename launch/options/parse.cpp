#include <fmt/ranges.h>

#include <array>
#include <regex>
#include <string>

#include "base/error.h"
#include "coordinator/tokenizer/unicode.h"
#include "launch/options/describe.h"

namespace numoe::launch {
namespace {

struct ForeignOptions {
  std::string_view names;
  std::string_view reason;
};

// Only options whose absence changes no answer and opens no door. Others, such as --lora, are refused.
constexpr std::array kForeignOptions{
    ForeignOptions{"--numa", "each rank's memory and threads are always bound to its node"},
    ForeignOptions{"-C --cpu-mask -Cr --cpu-range --cpu-strict --prio --poll",
                   "threads are always pinned, and spin only within a step; --numa-nodes confines them"},
    ForeignOptions{"-fit --fit", "the plan always fits the model to the memory"},
    ForeignOptions{"-tb --threads-batch", "prefill uses the threads of -t"},
    ForeignOptions{"--threads-http", "each connection has a thread"},
    ForeignOptions{"--mmap -mmp --no-mmap -dio --direct-io --no-direct-io",
                   "each rank always reads its weights into its own memory"},
    ForeignOptions{"-rtr --run-time-repack --no-repack", "weights are always repacked"},
    ForeignOptions{"-thp --transparent-huge-pages", "huge pages are always asked for"},
    ForeignOptions{
        "-fmoe --fused-moe -no-fmoe --no-fused-moe -muge --merge-up-gate-experts -mqkv --merge-qkv",
        "matrices with the same input are always multiplied together"},
    ForeignOptions{"-fa --flash-attn -no-fa --no-flash-attn -amb --attention-max-batch",
                   "attention always works block by block"},
    ForeignOptions{"-mla --mla-use", "latent attention is always absorbed"},
    ForeignOptions{"-ger --grouped-expert-routing", "routing is as the model's file says"},
    ForeignOptions{"-gr --graph-reuse -no-gr --no-graph-reuse", "there is no graph to build"},
    ForeignOptions{"-smgs --split-mode-graph-scheduling -sas --scheduler-async -mea --max-extra-alloc",
                   "the plan lays out all work and buffers"},
    ForeignOptions{"-smf32 --split-mode-f32 -smf16 --split-mode-f16", "an exchange never changes a result"},
    ForeignOptions{"-nkvo --no-kv-offload", "a layer's cache is where its attention runs"},
    ForeignOptions{"-wb --warmup-batch --no-warmup --warmup", "the load leaves nothing to warm up"},
    ForeignOptions{"--jinja", "the chat template is always rendered by Jinja"},
    ForeignOptions{"--reasoning-format", "reasoning is always kept apart from the answer"},
    ForeignOptions{"--metrics --slots --props --webui",
                   "the server always has /metrics, /slots, /props and its page"},
    ForeignOptions{"-cb --cont-batching -kvu --kv-unified",
                   "requests are always batched, and share one context"},
    ForeignOptions{"--cache-prompt --cache-reuse -sps --slot-prompt-similarity --swa-full --ctx-checkpoints "
                   "--swa-checkpoints",
                   "the prompt cache always resumes where prompts part; --cache-ram sizes it"},
    ForeignOptions{"--no-context-shift --context-shift --keep", "an answer ends when the context is full"},
    ForeignOptions{"-to --timeout", "a request lasts for as long as its client waits"},
    ForeignOptions{"-cnv --conversation -no-cnv --no-conversation -i --interactive -if --interactive-first",
                   "numoe chat is always a conversation, and numoe run never"},
    ForeignOptions{"--no-display-prompt --simple-io", "standard output has only the answer"},
    ForeignOptions{"-v --verbose --log-disable --log-file --perf --no-perf",
                   "the log goes to standard error, and -q quiets it"},
    ForeignOptions{"--no-escape", "a prompt is taken as it is"},
    ForeignOptions{"--no-mmproj", "only text is read"},
    ForeignOptions{"-np --parallel", "only numoe serve answers several requests at once"},
    ForeignOptions{"--draft-min --draft-n-min --spec-draft-n-min --draft-p-split --spec-draft-p-split",
                   "a draft is one chain, of any length that pays"},
    ForeignOptions{"--spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits",
                   "n-grams of 2 to 32 tokens are always looked up"},
    ForeignOptions{
        "-ngld --gpu-layers-draft --n-gpu-layers-draft -devd --device-draft -td --threads-draft -cd "
        "--ctx-size-draft -ctkd --cache-type-k-draft -ctvd --cache-type-v-draft",
        "a drafter is placed with the model, and shares its threads, context and cache types"},
};

/// Why an option of llama.cpp or ik_llama.cpp does nothing in a command that lacks it. Empty for any other.
std::string_view why_without_effect(std::string_view option) {
  for (const auto& [names, reason] : kForeignOptions) {
    if ((' ' + std::string(names) + ' ').find(' ' + std::string(option) + ' ') != std::string::npos)
      return reason;
  }
  return "";
}

/// CLI11 has no long names with one dash, which llama.cpp's users type.
const std::map<std::string, std::string> kShortForms{{"-hf", "--hf-repo"},
                                                     {"-pg", "--prompt-and-gen"},
                                                     {"-npl", "--n-parallel"},
                                                     {"-ub", "--ubatch-size"},
                                                     {"-ctk", "--cache-type-k"},
                                                     {"-ctv", "--cache-type-v"},
                                                     {"-ngl", "--n-gpu-layers"},
                                                     {"-dev", "--device"},
                                                     {"-mg", "--main-gpu"},
                                                     {"-cmoe", "--cpu-moe"},
                                                     {"-ncmoe", "--n-cpu-moe"},
                                                     {"-ot", "--override-tensor"},
                                                     {"-sm", "--split-mode"},
                                                     {"-ts", "--tensor-split"},
                                                     {"-np", "--parallel"},
                                                     {"-sp", "--special"},
                                                     {"-cram", "--cache-ram"},
                                                     {"-sys", "--system-prompt"},
                                                     {"-sysf", "--system-prompt-file"},
                                                     {"-st", "--single-turn"},
                                                     {"-md", "--model-draft"},
                                                     {"-mtp", "--spec-type=mtp"},
                                                     {"--multi-token-prediction", "--spec-type=mtp"},
                                                     {"-co", "--color"}};

/// Paths may be in any encoding, but these reach the model or a client.
void require_utf8_if_text(const CLI::Option* option, std::string_view value, const std::string& typed) {
  constexpr std::array kTextOptions{
      "--prompt", "--system-prompt", "--chat-template", "--chat-template-kwargs", "--alias", "--grammar"};
  if (option != nullptr && std::ranges::count(kTextOptions, option->get_name()) != 0)
    coordinator::require_utf8(value, "the text of " + typed);
}

bool is_option_name(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && std::isdigit(word[1]) == 0;
}

/// With one dash too, since CLI11 would read "-ngl" as "-n gl".
bool is_long_name(const std::string& word) {
  return is_option_name(word) && word.size() > 2 && std::isalpha(word[2]) != 0;
}

/// Appends the numbers of one of llama-bench's ranges: FIRST-LAST, then +STEP or *FACTOR or neither.
void append_range(const std::smatch& range, const std::string& option, std::vector<std::string>& words) {
  constexpr size_t kMostNumbers = 1024;
  const uint64_t first = std::stoull(range[1]);
  const uint64_t last = std::stoull(range[2]);
  const uint64_t step = range[4].matched ? std::stoull(range[4]) : 1;
  const auto next = [&](uint64_t number) { return range[3] == "*" ? number * step : number + step; };
  if (first > last || next(first) <= first)
    throw Error("{} '{}' does not rise; write a range such as 16-64+16 or 128-1024*2", option, range.str());
  for (uint64_t number = first; number <= last; number = next(number)) {
    if (words.size() >= kMostNumbers)
      throw Error("{} has over {} numbers; give its range a larger step", option, kMostNumbers);
    words.push_back(std::to_string(number));
  }
}

/// The value as typed, but for the ranges in a list of whole numbers.
std::string expand_ranges(const CLI::Option& option, const std::string& value, const std::string& typed) {
  if (option.get_delimiter() != ',' || option.get_type_name() != "UINT") return value;
  const std::regex range(R"((\d{1,9})-(\d{1,9})(?:([+*])(\d{1,9}))?)");
  std::vector<std::string> words;
  std::istringstream stream(value);
  for (std::string word; std::getline(stream, word, ',');) {
    if (std::smatch match; std::regex_match(word, match, range))
      append_range(match, typed, words);
    else
      words.push_back(word);
  }
  return fmt::format("{}", fmt::join(words, ","));
}

/// For a word such as --n-gen=1-4.
std::string with_ranges_expanded(const CLI::Option* option, const std::string& word,
                                 const std::string& typed) {
  const size_t equals = word.find('=');
  if (option == nullptr || equals == std::string::npos) return word;
  return word.substr(0, equals + 1) + expand_ranges(*option, word.substr(equals + 1), typed);
}

/// Fills in what follows from which options were given.
void settle_bench(const CLI::App& command, BenchOptions& bench, Options& options) {
  // llama-bench would time each value, so keeping only the last would lose some unseen.
  for (const char* name : {"--hf-repo", "--n-gpu-layers", "--n-cpu-moe"}) {
    if (command.count(name) > 1) throw Error("bench takes only one {}; run it once for each", name);
  }
  if (bench.split_modes.size() > 1 &&
      std::ranges::count(bench.split_modes, coordinator::SplitMode::kNone) != 0)
    throw Error("bench takes -sm none only alone, since it changes the cards; run it once for each");
  if (bench.sweeps_context && command.count("--repetitions") == 0) bench.repetitions = 1;
  if (bench.sweeps_context && command.count("--n-gen") != 0) {
    if (bench.generation_lengths.size() != 1) throw Error("--sweep takes only one -n; run it once for each");
    if (bench.generation_lengths[0] == 0) throw Error("--sweep always decodes; give -n a number above 0");
    bench.swept_generation = bench.generation_lengths[0];
  }
  if (bench.part) {
    bench.rank_counts = {bench.part->ranks};
    options.notes.clear();
  }
  if (bench.part && bench.part->hosts != 0) bench.hosts.most = bench.part->hosts;
  if (bench.rank_counts.size() == 1) options.ranks = bench.rank_counts[0];
}

/// As it was typed, and why.
using UnusedOptions = std::vector<std::pair<std::string, std::string_view>>;

/// One line for all, unless -v is among them.
std::vector<std::string> describe_unused(const UnusedOptions& unused) {
  std::vector<std::string> names;
  std::vector<std::string> lines;
  for (const auto& [name, reason] : unused) {
    names.push_back(name);
    lines.push_back(fmt::format("{} does nothing here: {}", name, reason));
  }
  if (lines.size() < 2 || std::ranges::count(names, "-v") + std::ranges::count(names, "--verbose") != 0)
    return lines;
  return {fmt::format("these options do nothing here: {}; add -v to see why", fmt::join(names, " "))};
}

/// Expands the short forms, and moves the options that do nothing here to `unused`.
std::vector<std::string> translate(const CLI::App& command, const std::vector<std::string>& arguments,
                                   UnusedOptions& unused) {
  const bool runs_model = command.get_option_no_throw("--kernels") != nullptr;
  std::vector<std::string> words;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto form = kShortForms.find(arguments[i]);
    const std::string& word = form != kShortForms.end() ? form->second : arguments[i];
    const std::string name = word.substr(0, word.find('='));
    const std::string& typed = name == word ? arguments[i] : name;
    const CLI::Option* option = is_option_name(name) ? command.get_option_no_throw(name) : nullptr;
    if (const std::string_view reason = why_without_effect(name);
        option == nullptr && runs_model && !reason.empty()) {
      unused.emplace_back(typed, reason);
      // The same option has a value in one of their programs, and none in another.
      if (name == word && i + 1 < arguments.size() && !is_option_name(arguments[i + 1])) ++i;
      continue;
    }
    if (option == nullptr && is_long_name(name))
      throw Error("there is no option {}; see 'numoe {} --help'", typed, command.get_name());
    words.push_back(with_ranges_expanded(option, word, typed));
    const bool has_value = option != nullptr && name == word && option->get_items_expected_min() != 0;
    if (has_value && i + 1 < arguments.size()) words.push_back(expand_ranges(*option, arguments[++i], typed));
    require_utf8_if_text(option, has_value ? words.back() : word.substr(name.size()), typed);
  }
  return words;
}

}  // namespace

std::optional<Options> parse_options(std::vector<std::string> arguments) {
  Options options;
  CLI::App app;
  add_commands(app, options);

  if (arguments.empty()) throw Error("no command was given; see 'numoe --help'");
  const auto commands =
      app.get_subcommands([&](const CLI::App* command) { return command->get_name() == arguments[0]; });
  if (!commands.empty()) {
    UnusedOptions unused;
    arguments = translate(*commands.front(), arguments, unused);
    options.notes = describe_unused(unused);
  } else if (arguments[0] != "-h" && arguments[0] != "--help" && arguments[0] != "--version") {
    throw Error("there is no command '{}'; see 'numoe --help'", arguments[0]);
  }

  const std::string command = arguments[0];
  std::ranges::reverse(arguments);  // As CLI11 wants them.
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    return std::nullopt;
  } catch (const CLI::CallForVersion&) {
    fmt::print("{}\n", app.version());
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw Error("{}; see 'numoe {} --help'", error.what(), command);
  }
  if (auto* bench = std::get_if<BenchOptions>(&options.command))
    settle_bench(*commands.front(), *bench, options);
  return options;
}

}  // namespace numoe::launch
