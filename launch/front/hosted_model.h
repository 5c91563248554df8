#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <tuple>

#include "launch/front/catalog.h"
#include "launch/front/child_server.h"
#include "launch/front/demand.h"
#include "launch/front/prompt_trail.h"
#include "launch/front/seating.h"

namespace numoe::launch {

using Clock = std::chrono::steady_clock;

/// What one replica needs of the host's memory, beside what lies on its cards.
struct Footprint {
  uint64_t fixed_bytes = 0;  ///< Weights and buffers.
  uint64_t token_bytes = 0;  ///< Of the KV cache.
  size_t most_context = 0;   ///< What the child would take by itself.
  // With less than these, it does not share the host.
  size_t least_context = 0;
  uint64_t least_prompt_bytes = 0;

  [[nodiscard]] uint64_t bytes_for(size_t context) const {
    return fixed_bytes + token_bytes * context + least_prompt_bytes;
  }
};

/// The memory that one replica is given.
struct Allowance {
  Settings settings;  ///< They keep any sizes that the model was told.
  size_t context = 0;
  uint64_t bytes = 0;
  bool shortens_context = false;
};

struct Replica {
  enum class State { kDown, kLoading, kReady, kStopping };

  node::CpuList cpus;
  Settings settings;  ///< For its cards and threads, where the model's own are silent.

  State state = State::kDown;
  std::unique_ptr<ChildServer> child = nullptr;  ///< The latest.
  Clock::time_point deadline = {};               ///< For its next start, or for killing it.
  bool was_ready = false;                        ///< The latest child.
  size_t context = 0;                            ///< That of the latest child that was ready.
  size_t deaths_in_a_row = 0;
  uint64_t deaths = 0;
  size_t requests = 0;  ///< In progress.
  uint64_t last_use = 0;
  PromptTrail trail = {};
};

/// A model of the catalog, with its place on the host and its children. A Fleet's lock guards what changes.
struct HostedModel {
  enum class Phase { kUnloaded, kQueued, kLoaded, kDraining };

  explicit HostedModel(CatalogEntry own) : entry(std::move(own)) {}

  [[nodiscard]] size_t requests() const {
    size_t count = 0;
    for (const Replica& replica : replicas) count += replica.requests;
    return count;
  }
  [[nodiscard]] bool has_replica(Replica::State state) const {
    return std::ranges::count(replicas, state, &Replica::state) != 0;
  }
  [[nodiscard]] bool is_ready() const {
    return std::ranges::all_of(
        replicas, [](const Replica& replica) { return replica.state == Replica::State::kReady; });
  }
  [[nodiscard]] bool has_children() const {
    return std::ranges::any_of(replicas,
                               [](const Replica& replica) { return replica.state != Replica::State::kDown; });
  }
  [[nodiscard]] bool holds_memory() const { return phase == Phase::kLoaded || phase == Phase::kDraining; }
  /// When memory is short, the model with the least gives way first.
  [[nodiscard]] auto worth() const {
    return std::tuple(phase != Phase::kDraining, holds_memory(), waiting != 0, requests() != 0, last_use);
  }

  /// Empty unless it keeps its weights.
  [[nodiscard]] std::optional<std::string> kept_name() const {
    return demand && entry.options.engine.keeps_weights ? std::optional(demand->kept_name) : std::nullopt;
  }

  void fail(std::string cause) {
    has_failed = true;
    failure = std::move(cause);
  }

  CatalogEntry entry;
  Seat seat;
  bool was_dealt_cards = false;  ///< Rather than told them.
  std::vector<unsigned> nodes;
  std::deque<Replica> replicas;
  std::mutex measuring;
  std::optional<Demand> demand;  ///< Empty until its file could be read.
  Footprint footprint;

  Phase phase = Phase::kUnloaded;
  bool is_wanted = false;  ///< Even with no request that waits.
  Allowance allowance;     ///< Of the latest load, from when it was queued.
  size_t waiting = 0;
  uint64_t last_use = 0;
  uint64_t loads = 0;
  uint64_t failed_loads = 0;
  bool has_failed = false;  ///< The latest load.
  std::string failure;      ///< It outlasts that flag, for requests that wake late.
};

/// A host, as a front finds it at its start.
struct FrontHost {
  node::Topology topology;
  std::vector<uint64_t> card_bytes;
  size_t most_loaded;  ///< 0 is no limit.
};

/// Measures the models that are here or resident, gives each its seat and its replicas, and logs them. From
/// then on, the host's free memory includes their kept weights.
void seat_models(FrontHost& host, std::deque<HostedModel>& models);

}  // namespace numoe::launch
