#pragma once

// Times and rates as people type them. The parsers throw an Error with an example.

#include <string>
#include <vector>

#include "comm/emulation.h"

namespace numoe::launch {

double parse_seconds(const std::string& text);
/// From bits, unless the unit has a capital B or says "byte". "unlimited" is 0.
double parse_bytes_per_second(const std::string& text);
comm::EmulatedLink link_preset(const std::string& name);

std::string format_seconds(double seconds);
std::string describe_link(const comm::EmulatedLink& link);

}  // namespace numoe::launch
