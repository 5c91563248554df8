#pragma once

#include <CLI/CLI.hpp>

#include "launch/options/options.h"

namespace numoe::launch {

/// Describes the program, each command and its options. Parsing with `app` then fills `options`.
void add_commands(CLI::App& app, Options& options);

}  // namespace numoe::launch
