#include <fmt/ranges.h>

#include <array>
#include <regex>
#include <string>

#include "base/error.h"
#include "coordinator/tokenizer/unicode.h"
#include "launch/options/describe.h"
#include "launch/options/foreign.h"
#include "launch/options/settings.h"

namespace numoe::launch {
namespace {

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

/// Expands the short forms, and moves the options that do nothing here to `unused`.
std::vector<std::string> translate(const CLI::App& command, const std::vector<std::string>& arguments,
                                   UnusedOptions& unused) {
  const bool runs_model = command.get_option_no_throw("--kernels") != nullptr;
  std::vector<std::string> words;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string word = long_form_of(arguments[i]);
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
    if (commands.front()->get_option_no_throw("--kernels") != nullptr) {
      options.of_command_line = settings_in(*commands.front(), std::span(arguments).subspan(1));
      options.of_environment = read_environment(*commands.front(), unused);
      arguments = words_of(layered(options.of_environment, options.of_command_line));
      arguments.insert(arguments.begin(), commands.front()->get_name());
    }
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
    const auto is_named = [&](const Setting& setting) {
      return std::string_view(error.what()).starts_with(setting.option + ':');
    };
    const bool is_inherited = std::ranges::any_of(options.of_environment, is_named) &&
                              std::ranges::none_of(options.of_command_line, is_named);
    throw Error("{}; {}see 'numoe {} --help'", error.what(),
                is_inherited ? "mend its LLAMA_ARG_ variable, or " : "", command);
  }
  if (auto* bench = std::get_if<BenchOptions>(&options.command))
    settle_bench(*commands.front(), *bench, options);
  return options;
}

}  // namespace numoe::launch
