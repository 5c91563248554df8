#pragma once

#include <deque>

#include "launch/front/free_memory.h"
#include "launch/front/hosted_model.h"
#include "node/kept_slices.h"

namespace numoe::launch {

/// Divides a host's memory among a front's models. Left alone, each child would size its caches for all of
/// it.
class MemoryBudget {
 public:
  MemoryBudget(FrontHost host, const std::deque<HostedModel>& models)
      : host_(std::move(host)), models_(models), free_(host_.topology) {}

  /// Follows what other programs take and give back, and which weights are kept.
  void note_memory(const node::Topology& now, const std::vector<node::KeptSlice>& kept);

  // These require that the model is measured.
  /// Ask before anything is unloaded for it. It then leaves room for the return of those that fit beside it,
  /// so that they do not take turns for ever.
  [[nodiscard]] Allowance allowance(const HostedModel& model) const;
  /// Empty unless it cannot fit even alone.
  [[nodiscard]] std::string shortage(const HostedModel& model) const;
  /// The models that must give way before this one gets its allowance: loaded ones, and those with kept
  /// weights. Ask again after each has gone.
  [[nodiscard]] std::vector<const HostedModel*> in_the_way(const HostedModel& model) const;

 private:
  using Holdings = std::map<const HostedModel*, uint64_t>;

  /// How surely another model needs room beside the one that is about to load.
  enum class Claim {
    kPossible,  ///< Nobody has asked for it.
    kExpected,  ///< It is queued, or loads at the start, or the two have been used in turn.
    kPresent,   ///< It is loaded, or its weights are kept.
  };

  /// What a model's replicas can have of a pool beyond their least.
  struct Share {
    uint64_t fair;  ///< By the size of its KV cache, beside those of the models that fit with it.
    /// What those that are present or expected leave. Empty if one has taken too much, and must give way.
    std::optional<uint64_t> unclaimed;
    bool has_neighbours;
  };

  [[nodiscard]] static Claim claim_of(const HostedModel& other, const HostedModel& model,
                                      const Holdings& held);
  [[nodiscard]] Holdings holdings_beside(const HostedModel* wanted) const;
  [[nodiscard]] std::vector<MemoryPool> seats_around(const HostedModel& model) const;
  [[nodiscard]] Share share_in(const MemoryPool& pool, const HostedModel& model, const Holdings& held) const;
  [[nodiscard]] uint64_t share_of_replica(const HostedModel& model) const;

  FrontHost host_;
  const std::deque<HostedModel>& models_;
  FreeMemory free_;
  std::map<std::string, uint64_t> idle_kept_bytes_;  ///< By the name of their model.
};

}  // namespace numoe::launch
