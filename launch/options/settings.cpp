#include "launch/options/settings.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include "base/error.h"
#include "launch/options/foreign.h"

namespace numoe::launch {
namespace {

Setting setting_of(const CLI::Option& option, std::vector<std::string> words) {
  Setting setting{option.get_name(), std::move(words)};
  for (const CLI::Option* other : option.get_excludes())
    setting.excluded_options.push_back(other->get_name());
  return setting;
}

/// A key of one word may be a short name or a long one.
std::string option_of_key(const CLI::App& command, const std::string& key) {
  if (key.starts_with(kVariablePrefix)) return option_of_variable(key);
  const std::string bare = key.substr(std::min(key.find_first_not_of('-'), key.size()));
  const std::string as_short = long_form_of('-' + bare);
  const bool is_short = as_short.starts_with("--") || !why_without_effect(as_short).empty() ||
                        (bare.size() == 1 && command.get_option_no_throw(as_short) != nullptr);
  return is_short ? as_short : long_form_of("--" + bare);
}

/// Returns false if the key is unknown. To turn something off that we lack is no fault.
bool add_setting(const CLI::App& command, const std::string& key, const std::string& value,
                 Settings& settings, UnusedOptions& unused) {
  const std::string word = option_of_key(command, key);
  const std::string name = word.substr(0, word.find('='));
  const CLI::Option* option = command.get_option_no_throw(name);
  const std::optional<bool> truth = truth_of(value);
  if (option == nullptr) {
    const std::string_view reason = why_without_effect(name);
    if (reason.empty() && truth != false) return false;
    unused.emplace_back(key, reason.empty() ? "there is no such option" : reason);
    return true;
  }
  if (option->get_items_expected_min() != 0 && name == word) {
    settings.push_back(setting_of(*option, {name, value}));
  } else if (!truth) {
    throw Error("{} is '{}', which is neither true nor false; write one of those", key, value);
  } else if (*truth || name == word) {
    settings.push_back(setting_of(*option, {*truth ? word : word + "=false"}));
  }
  return true;
}

}  // namespace

std::optional<bool> truth_of(const std::string& word) {
  const std::string lower = ascii_lowercase(word);
  if (lower == "true" || lower == "on" || lower == "enabled" || lower == "yes" || lower == "1") return true;
  if (lower == "false" || lower == "off" || lower == "disabled" || lower == "no" || lower == "0")
    return false;
  return std::nullopt;
}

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

Settings settings_in(const CLI::App& command, std::span<const std::string> words) {
  Settings settings;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const std::string name = word.substr(0, word.starts_with("--") ? word.find('=') : 2);
    const CLI::Option* option = word.starts_with('-') ? command.get_option_no_throw(name) : nullptr;
    if (option != nullptr) settings.push_back(setting_of(*option, {}));
    // Any other word is a further value, or a fault that the parser will name.
    if (settings.empty()) settings.emplace_back();
    settings.back().words.push_back(word);
    if (option != nullptr && name == word && option->get_items_expected_min() != 0 && i + 1 < words.size())
      settings.back().words.push_back(words[++i]);
  }
  return settings;
}

Settings read_environment(const CLI::App& command, UnusedOptions& unused) {
  const bool serves = command.get_name() == "serve";
  Settings settings;
  UnusedOptions meant_for_server;
  for (char** next = environ; *next != nullptr; ++next) {
    const std::string entry = *next;
    const size_t equals = entry.find('=');
    // An empty variable counts as unset.
    if (!entry.starts_with(kVariablePrefix) || equals >= entry.size() - 1) continue;
    const std::string variable = entry.substr(0, equals);
    if (!add_setting(command, variable, entry.substr(equals + 1), settings,
                     serves ? unused : meant_for_server) &&
        serves)
      throw Error("{} stands for {}, which numoe lacks; unset it", variable, option_of_variable(variable));
  }
  std::erase_if(settings, [&](const Setting& setting) {
    return !command.get_option(setting.option)->get_needs().empty();
  });
  return settings;
}

Settings settings_from_keys(const std::vector<std::pair<std::string, std::string>>& values,
                            std::vector<std::string>& notes) {
  CLI::App app;
  Options unread;
  add_commands(app, unread);
  const CLI::App& command = *app.get_subcommand("serve");
  Settings settings;
  UnusedOptions unused;
  for (const auto& [key, value] : values) {
    Settings own;
    if (!value.empty() && !add_setting(command, key, value, own, unused))
      throw Error("there is no option '{}'; see 'numoe serve --help'", key);
    settings = layered(settings, own);
  }
  std::ranges::move(describe_unused(unused), std::back_inserter(notes));
  return settings;
}

Settings layered(Settings lower, const Settings& higher) {
  for (const Setting& setting : higher) {
    std::erase_if(lower, [&](const Setting& other) {
      return other.option == setting.option ||
             std::ranges::count(setting.excluded_options, other.option) != 0;
    });
  }
  lower.insert(lower.end(), higher.begin(), higher.end());
  return lower;
}

std::vector<std::string> words_of(const Settings& settings) {
  std::vector<std::string> words;
  for (const Setting& setting : settings)
    words.insert(words.end(), setting.words.begin(), setting.words.end());
  return words;
}

}  // namespace numoe::launch
