// Prints the sections of the man page that the program's own options make, so that the two cannot differ.

#include <fmt/format.h>

#include "base/text.h"
#include "launch/options/command_options.h"

namespace {

std::string as_roff(std::string_view text) {
  return "\\&" + numoe::replace_all(numoe::replace_all(text, "\\", "\\e"), "-", "\\-");
}

void print_option(const CLI::Option& option) {
  std::string names = numoe::replace_all(option.get_name(option.get_positional(), true), ",", ", ");
  const std::string type = option.get_type_name();
  if (option.get_items_expected_min() != 0 && !option.get_positional())
    names += " " + type.substr(type.find(':') + 1 == type.size() ? 0 : type.find(':') + 1);
  fmt::print(".TP\n.B {}\n{}.\n", as_roff(names), as_roff(option.get_description()));
  if (!option.get_default_str().empty()) fmt::print("Default: {}.\n", as_roff(option.get_default_str()));
}

}  // namespace

int main() {
  numoe::launch::Options options;
  CLI::App app;
  numoe::launch::add_commands(app, options);
  for (const CLI::App* command : app.get_subcommands({})) {
    fmt::print(".SS numoe {}\n{}.\n", command->get_name(), as_roff(command->get_description()));
    for (const CLI::Option* option : command->get_options()) {
      if (option != command->get_help_ptr()) print_option(*option);
    }
  }
}
