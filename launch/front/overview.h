#pragma once

// What a front says of all its models together. None of it loads a model, or counts as a use of one.

#include "coordinator/json.h"
#include "coordinator/server/metrics.h"
#include "launch/front/fleet.h"

namespace numoe::launch {

/// An entry of /v1/models.
coordinator::Json describe_hosted(Fleet& fleet, const HostedModel& model);
/// The children's /stats as one, of one model or else of all.
coordinator::Json gather_stats(Fleet& fleet, const HostedModel* only);
/// Likewise their /metrics, by model and replica, with the front's own.
void gather_metrics(Fleet& fleet, const HostedModel* only, bool counts_experts,
                    coordinator::Figures& figures);

}  // namespace numoe::launch
