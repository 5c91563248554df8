#pragma once

#include "comm/world.h"

namespace numoe::testing {

/// Every rank runs every test of an MPI test program, in the same order.
const comm::World& world();

}  // namespace numoe::testing
