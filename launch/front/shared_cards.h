#pragma once

// Which of a front's models have room on their cards. All of this requires that the model is measured.

#include <deque>
#include <vector>

#include "launch/front/hosted_model.h"

namespace numoe::launch {

/// What its replicas may take of their cards, together.
uint64_t bytes_of_cards(const FrontHost& host, const HostedModel& model);

/// With its whole context, and beside any one model that would not give way to it.
bool fits_its_cards(const FrontHost& host, const std::deque<HostedModel>& models, const HostedModel& model);

/// The loaded models of which one must give way before it loads.
std::vector<const HostedModel*> in_the_way_on_cards(const FrontHost& host,
                                                    const std::deque<HostedModel>& models,
                                                    const HostedModel& model);

}  // namespace numoe::launch
