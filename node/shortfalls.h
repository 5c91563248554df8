#pragma once

#include <span>
#include <string>
#include <vector>

#include "node/seat.h"

namespace numoe::node {

/// What keeps a host from its full speed when its ranks sit so: a line for each cause, with cost and cure.
std::vector<std::string> find_shortfalls(const Topology& topology, std::span<const Seat> seats);

}  // namespace numoe::node
