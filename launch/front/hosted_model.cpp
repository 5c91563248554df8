#include "launch/front/hosted_model.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <numeric>

#include "base/error.h"
#include "base/units.h"
#include "launch/commands/commands.h"
#include "launch/front/footprint.h"
#include "node/binding.h"
#include "node/kept_slices.h"
#include "tools/hub/pull.h"

namespace numoe::launch {
namespace {

/// Empty if it has yet to be fetched.
std::optional<std::filesystem::path> path_here(const ModelChoice& model) {
  return model.hub_name.empty() ? std::optional<std::filesystem::path>(model.path)
                                : tools::find_pulled(model.hub_name);
}

bool is_resident(const CatalogEntry& entry) { return entry.loads_at_start || entry.options.replicas != 1; }

/// A file may be mended later, so a fault in it is only a warning.
void try_to_measure(const FrontHost& host, HostedModel& model) {
  try {
    const ModelChoice& choice = model.entry.options.model;
    if (const auto path = is_resident(model.entry) ? model_path(choice) : path_here(choice))
      model.demand = measure_demand(*path, model.entry.options, host.topology);
  } catch (const Error& error) {
    model.fail(error.what());
    spdlog::warn("[{}] {}", model.entry.name, model.failure);
  }
}

/// Otherwise the next start would find less memory, seat the models differently, and so lose those weights.
void count_kept_weights_as_free(node::Topology& topology, const std::deque<HostedModel>& models) {
  for (const node::KeptSlice& slice : node::list_kept_slices()) {
    const auto is_its = [&](const HostedModel& model) { return model.kept_name() == slice.label.model; };
    if (slice.is_in_use || std::ranges::none_of(models, is_its)) continue;
    topology.free_bytes += slice.bytes;
    for (const unsigned node : slice.label.nodes) {
      if (topology.nodes.contains(node))
        topology.nodes[node].free_bytes += slice.bytes / slice.label.nodes.size();
    }
  }
}

/// Options that number the cards expect to see all of them.
bool numbers_cards(const coordinator::GpuOptions& gpu) {
  return gpu.main_card != 0 || !gpu.proportions.empty() ||
         std::ranges::count(gpu.overrides, coordinator::TensorPlace::kGpu,
                            &coordinator::TensorOverride::device) != 0;
}

Tenant tenant_of(const FrontHost& host, const HostedModel& model) {
  const ServeOptions& options = model.entry.options;
  const coordinator::GpuOptions& gpu = options.engine.gpu;
  if (!model.entry.fault.empty()) return {.takes_cards = false};
  const size_t replicas = std::max<size_t>(options.replicas, 1);
  Tenant tenant{.work = model.demand ? model.demand->work * static_cast<double>(replicas) : 0,
                .bytes = model.demand ? model.demand->fixed_bytes * replicas : 0,
                .is_resident = model.demand && is_resident(model.entry),
                .takes_cards = gpu.layers != 0,
                .nodes = options.engine.numa_nodes,
                .cards = gpu.cards};
  if (!gpu.cards && numbers_cards(gpu)) {
    tenant.cards.emplace(host.card_bytes.size());
    std::iota(tenant.cards->begin(), tenant.cards->end(), 0);
  }
  return tenant;
}

/// Every replica gets a card or none does, so that all give the same bits.
Settings card_settings(const FrontHost& host, const Seat& seat, size_t replicas, size_t index) {
  if (seat.cards.empty()) return {{"--device", {"--device", "none"}}};
  const size_t count = seat.cards.size();
  const Range own =
      count >= replicas ? even_share(count, replicas, index) : Range{index % count, index % count + 1};
  Settings settings{
      {"--device",
       {"--device",
        fmt::format("CUDA{}", fmt::join(std::span(seat.cards).subspan(own.begin, own.size()), ",CUDA"))}}};
  if (count >= replicas) return settings;
  // Each process also has CUDA's own context there.
  const uint64_t share = host.card_bytes[seat.cards[own.begin]] / ceil_div(replicas, count);
  settings.push_back(
      {"--gpu-memory", {"--gpu-memory", std::to_string((share - std::min(share / 2, kGiB)) / kMiB)}});
  return settings;
}

void add_replicas(const FrontHost& host, HostedModel& model) {
  const ServeOptions& options = model.entry.options;
  node::Topology seat = with_only(host.topology, model.seat.cpus);
  seat.cpu_quota = SIZE_MAX;
  model.nodes = seat.usable_nodes();
  size_t count = options.replicas;
  if (count == 0) count = model.demand ? choose_replicas(model.demand->path, options, seat) : 1;
  for (const node::Binding& binding : node::assign_bindings(seat, std::vector(count, model.seat.cpus), 0)) {
    node::Topology own = seat;
    std::erase_if(own.cores, [&](const node::Core& core) {
      return std::ranges::none_of(binding.threads, [&](const node::CpuList& cpus) {
        return std::ranges::count(cpus, core.cpus[0]) != 0;
      });
    });
    Settings settings =
        model.was_dealt_cards ? card_settings(host, model.seat, count, model.replicas.size()) : Settings();
    // The children share one quota.
    if (const size_t cores = host.topology.cores.size(); host.topology.cpu_quota < cores) {
      const size_t threads = std::max<size_t>(1, host.topology.cpu_quota * own.cores.size() / cores);
      settings.push_back({"--threads", {"--threads", std::to_string(threads)}});
    }
    model.replicas.push_back({own.cpus(), settings});
  }
}

}  // namespace

void seat_models(FrontHost& host, std::deque<HostedModel>& models) {
  std::vector<Tenant> tenants;
  for (HostedModel& model : models) {
    if (model.entry.fault.empty()) try_to_measure(host, model);
    tenants.push_back(tenant_of(host, model));
  }
  count_kept_weights_as_free(host.topology, models);
  const std::vector<Seat> seats = assign_seats(host.topology, tenants, host.card_bytes, host.most_loaded);
  for (size_t index = 0; index < models.size(); ++index) {
    HostedModel& model = models[index];
    if (!model.entry.fault.empty()) continue;
    model.seat = seats[index];
    model.was_dealt_cards = !host.card_bytes.empty() && !tenants[index].cards;
    add_replicas(host, model);
    if (model.was_dealt_cards && model.seat.cards.empty() && tenants[index].takes_cards &&
        model.entry.has("--n-gpu-layers"))
      spdlog::warn(
          "[{}] it gets no GPU, since other models have them all; to share one, give it device = CUDA0",
          model.entry.name);
    spdlog::info(
        "[{}] {}on CPU {} of node {}{}", model.entry.name,
        model.replicas.size() == 1 ? "" : fmt::format("{} replicas ", model.replicas.size()),
        node::format_list(model.seat.cpus), node::format_list(model.nodes),
        model.seat.cards.empty() ? "" : fmt::format(" and CUDA{}", fmt::join(model.seat.cards, ",CUDA")));
  }
  update_footprints(host, models);
}

}  // namespace numoe::launch
