#pragma once

// Describes the commands and their options to CLI11. Here, and only here, words become types.

#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include <string_view>

#include "base/text.h"
#include "launch/options/options.h"

namespace numoe::launch {

/// CLI11's own range check lets NaN through, and reads "010" as eight.
inline CLI::Validator between(double least, double most) {
  const auto check = [=](std::string& text) {
    char* end = nullptr;
    const double value = std::strtod(text.c_str(), &end);
    if (text.empty() || *end != '\0' || !(value >= least && value <= most)) {
      return fmt::format("'{}' is not a number from {} to {}", text, least, most);
    }
    while (text.size() > 1 && text[0] == '0' && std::isdigit(text[1]) != 0) text.erase(0, 1);
    return std::string();
  };
  return {check, ""};
}

template <typename Value>
CLI::Option* add_number(CLI::App& app, const std::string& names, Value& value, double least, double most,
                        const std::string& help) {
  return app.add_option(names, value, help)->transform(between(least, most))->capture_default_str();
}

/// llama.cpp's users write -1 for what is `value` here.
inline auto minus_one_as(const std::string& value) {
  return [value](const std::string& text) { return text == "-1" ? value : text; };
}

inline CLI::Option* as_list(CLI::Option* option) {
  return option->description(option->get_description() + "; a list with commas")
      ->delimiter(',')
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

template <typename Value>
CLI::Option* add_list(CLI::App& app, const std::string& names, std::vector<Value>& values, double least,
                      double most, const std::string& help) {
  return as_list(add_number(app, names, values, least, most, help));
}

template <typename Value>
using Choices = std::vector<std::pair<std::string, Value>>;

/// Refuses any other word, and spells one of these as the list does.
template <typename Value>
CLI::Validator one_of(const Choices<Value>& choices) {
  std::vector<std::string> words;
  for (const auto& [word, value] : choices) words.push_back(word);
  return CLI::IsMember(words, CLI::ignore_case);
}

template <typename Value>
Value meaning_of(const std::string& word, const Choices<Value>& choices) {
  return std::ranges::find(choices, word, &std::pair<std::string, Value>::first)->second;
}

template <typename Value>
CLI::Option* add_choice(CLI::App& app, const std::string& names, Value& value, const Choices<Value>& choices,
                        const std::string& help) {
  const auto usual = std::ranges::find(choices, value, &std::pair<std::string, Value>::second);
  const auto read = [&value, choices](const std::string& word) { value = meaning_of(word, choices); };
  return app.add_option_function<std::string>(names, read, help)
      ->transform(one_of(choices))
      ->default_str(usual != choices.end() ? usual->first : "");
}

inline CLI::Option* add_word(CLI::App& app, const std::string& names, std::string& value,
                             const std::string& help) {
  return app.add_option(names, value, help)
      ->transform([](const std::string& text) { return ascii_lowercase(text); })
      ->capture_default_str();
}

inline constexpr double kMostThreads = 4096;
inline constexpr double kMostStepTokens = 65536;
inline constexpr const char* kThreadsHelp =
    "Threads on each host, over all its ranks; 0 is one for each core";
inline constexpr const char* kStepHelp =
    "(-ub) The most tokens in one pass; by default 512, or 2048 to 8192 with a GPU";

/// With `paths`, -m takes a list.
void add_model(CLI::App& app, ModelChoice& model, std::vector<std::string>* paths = nullptr);
void add_threads_and_steps(CLI::App& app, ModelOptions& engine);
/// All but those of the GPU. With a `sweep`, placements, links, cache types and -b take lists.
void add_engine(CLI::App& app, LoadOptions& options, BenchOptions* sweep = nullptr, bool lists_links = false);
void add_links(CLI::App& app, LinkChoice& links, bool sweeps);
void add_observing(CLI::App& app, std::string& trace_file, std::string& report_file);
void add_gpu(CLI::App& app, coordinator::GpuOptions& gpu);

/// Length, sampling and seed.
void add_answer(CLI::App& app, AnswerOptions& defaults);

void add_speculation(CLI::App& app, coordinator::SpeculationOptions& speculation);
void describe(CLI::App& app, ServeOptions& serve);
void describe(CLI::App& app, ChatOptions& chat);

/// Describes the program, each command and its options. Parsing with `app` then fills `options`.
void add_commands(CLI::App& app, Options& options);

}  // namespace numoe::launch
