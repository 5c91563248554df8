#pragma once

#include <deque>

#include "launch/front/hosted_model.h"

namespace numoe::launch {

/// Gives each measured model its Footprint, from its demand, its options and its seat.
void update_footprints(const FrontHost& host, std::deque<HostedModel>& models);

}  // namespace numoe::launch
