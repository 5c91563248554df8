#pragma once

#include "coordinator/json.h"

namespace numoe::launch {

/// A result, as it is stored.
using Record = coordinator::Json;

/// Call it once, before anything asks for the setting.
void remember_command_line(const std::vector<std::string>& arguments);

/// The machine, the build and the options, so that a result says where it came from.
Record describe_setting();

}  // namespace numoe::launch
