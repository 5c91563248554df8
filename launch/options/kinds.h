#pragma once

// The kinds of value that options take.

#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "base/text.h"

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

template <typename Value>
CLI::Option* add_list(CLI::App& app, const std::string& names, std::vector<Value>& values, double least,
                      double most, const std::string& help) {
  return add_number(app, names, values, least, most, help + "; a list with commas")
      ->delimiter(',')
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

inline void add_choice(CLI::App& app, const std::string& names, std::string& value,
                       const std::vector<std::string>& choices, const std::string& help) {
  app.add_option(names, value, help)
      ->transform(CLI::IsMember(choices, CLI::ignore_case))
      ->capture_default_str();
}

inline void add_word(CLI::App& app, const std::string& names, std::string& value, const std::string& help) {
  app.add_option(names, value, help)
      ->transform([](const std::string& text) { return ascii_lowercase(text); })
      ->capture_default_str();
}

}  // namespace numoe::launch
