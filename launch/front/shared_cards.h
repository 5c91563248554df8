#pragma once

// Which of a front's models have room on their cards. All of this requires that the model is measured.

#include <deque>
#include <vector>

#include "launch/front/hosted_model.h"

namespace numoe::launch {

/// What its replicas may take of their cards, together.
uint64_t bytes_of_cards(const FrontHost& host, const HostedModel& model);

/// What is left of that beside the largest model that would not give way to it.
uint64_t room_on_cards(const FrontHost& host, const std::deque<HostedModel>& models,
                       const HostedModel& model);

/// The loaded models that must give way before it loads.
std::vector<const HostedModel*> in_the_way_on_cards(const FrontHost& host,
                                                    const std::deque<HostedModel>& models,
                                                    const HostedModel& model);

}  // namespace numoe::launch
