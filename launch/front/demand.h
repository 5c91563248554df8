#pragma once

// What the cost model says of one of a front's models, from its header alone.

#include <filesystem>

#include "launch/options/options.h"
#include "node/topology.h"

namespace numoe::launch {

/// Of one replica.
struct Demand {
  std::filesystem::path path;
  std::string kept_name;  ///< See node::SliceLabel.
  double work;            ///< The seconds of a usual request on the whole host.
  size_t layers;
  size_t hosts;
  uint64_t fixed_bytes;        ///< Weights and buffers. With several hosts, an equal share of them.
  uint64_t least_fixed_bytes;  ///< Without a drafter that the child would drop rather than fail.
  uint64_t dense_bytes;        ///< The weights but for the routed experts.
  size_t context;              ///< As given, or else the model's.
  uint64_t cache_bytes;        ///< For that.
};

/// Throws an Error if the file cannot be run.
Demand measure_demand(const std::filesystem::path& model, const ServeOptions& options,
                      const node::Topology& host);

/// For --replicas auto: the number with the most tokens/s in all, where each has whole nodes that hold it,
/// and at least half the speed of a lone one.
size_t choose_replicas(const std::filesystem::path& model, const ServeOptions& options,
                       const node::Topology& seat);

}  // namespace numoe::launch
