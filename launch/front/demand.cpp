#include "launch/front/demand.h"

#include "coordinator/loading/expert_places.h"
#include "coordinator/loading/loading.h"
#include "engine/load/keys.h"
#include "engine/rank/handshake.h"
#include "engine/rank/weight_sharing.h"
#include "launch/ranks/hosts.h"

namespace numoe::launch {
namespace {

engine::Hardware hardware_on(const node::Topology& topology, size_t ranks) {
  const std::vector<node::Binding> bindings =
      node::assign_bindings(topology, std::vector(ranks, topology.cpus()), 0);
  return {engine::describe_bindings(topology, bindings, ""), {{0, ranks}}};
}

uint64_t dense_bytes_of(const gguf::ModelFile& file) {
  uint64_t bytes = 0;
  for (const auto& [name, tensor] : file.tensors())
    bytes += coordinator::is_routed_expert(name) ? 0 : tensor.bytes();
  return bytes;
}

}  // namespace

Demand measure_demand(const std::filesystem::path& model, const ServeOptions& options,
                      const node::Topology& host) {
  const gguf::ModelFile file(model);
  const size_t hosts = std::max<size_t>(list_hosts(options.hosts).size(), 1);
  const auto forecast_of = [&](const control::Load& load) {
    return engine::forecast({file, load}, load, hardware_on(host, 1), {});
  };
  const auto fixed_bytes_of = [&](const engine::Forecast& forecast) {
    return forecast.ranks[0].weight_bytes / hosts + forecast.ranks[0].scratch_bytes;
  };
  control::Load load = outline_load(file, options.engine);
  const engine::Forecast forecast = forecast_of(load);
  const bool can_drop_drafter =
      load.drafter() != control::NO_DRAFTER && options.engine.speculation.is_automatic();
  load.clear_drafter();
  return {.path = model,
          .kept_name = engine::kept_name_of(file.name()),
          .work = forecast.seconds_for({}),
          .layers = engine::Keys(file.metadata()).size("block_count"),
          .hosts = hosts,
          .fixed_bytes = fixed_bytes_of(forecast),
          .least_fixed_bytes = fixed_bytes_of(can_drop_drafter ? forecast_of(load) : forecast),
          .dense_bytes = dense_bytes_of(file),
          .context = load.context(),
          .cache_bytes = forecast.ranks[0].cache_bytes};
}

size_t choose_replicas(const std::filesystem::path& model, const ServeOptions& options,
                       const node::Topology& seat) {
  const gguf::ModelFile file(model);
  const control::Load load = outline_load(file, options.engine);
  const engine::ModelFiles files(file, load);
  const std::vector<unsigned> nodes = seat.usable_nodes();
  size_t best = 1;
  double lone_speed = 0;
  double most_speed = 0;
  for (size_t replicas = 1; replicas <= nodes.size(); ++replicas) {
    if (nodes.size() % replicas != 0) continue;
    const size_t size = nodes.size() / replicas;
    node::Topology group = seat.confined_to(std::span(nodes).first(size));
    group.free_bytes /= replicas;
    const engine::Proposal proposal = engine::propose(files, load, hardware_on(group, size))[0];
    const double speed = 1 / proposal.forecast.seconds_for({});
    if (replicas == 1) lone_speed = speed;
    if (!proposal.shortage.empty() || 2 * speed < lone_speed) break;
    if (speed * static_cast<double>(replicas) <= most_speed) continue;
    most_speed = speed * static_cast<double>(replicas);
    best = replicas;
  }
  return best;
}

}  // namespace numoe::launch
