#pragma once

#include <deque>

#include "launch/front/hosted_model.h"
#include "node/kept_slices.h"

namespace numoe::launch {

/// Divides a host's memory among a front's models. Left alone, each child would size its caches for all of
/// it.
class MemoryBudget {
 public:
  MemoryBudget(FrontHost host, const std::deque<HostedModel>& models)
      : host_(std::move(host)), models_(models) {}

  /// Follows what other programs have taken or given back, as far as the free memory proves it.
  void note_memory(const node::Topology& now, const std::vector<node::KeptSlice>& kept);

  // These require that the model is measured.
  /// Ask before anything is unloaded for it. It then leaves room for the return of those that fit beside it,
  /// so that they do not take turns for ever.
  [[nodiscard]] Allowance allowance(const HostedModel& model) const;
  /// Empty unless it cannot fit even alone.
  [[nodiscard]] std::string shortage(const HostedModel& model) const;
  /// The models of which one must give way before this one gets its allowance: loaded ones, and those with
  /// kept weights.
  [[nodiscard]] std::vector<const HostedModel*> in_the_way(const HostedModel& model) const;

 private:
  using Holdings = std::map<const HostedModel*, uint64_t>;
  /// Memory that several models draw on: that of some nodes, or with none the host's, which may have a limit.
  struct Pool {
    std::vector<unsigned> nodes;
    uint64_t bytes;

    /// How much of so many bytes of a model lie in it.
    [[nodiscard]] uint64_t part(const HostedModel& model, uint64_t whole) const;
  };
  /// What a model can have beyond its least.
  struct Share {
    uint64_t fair;
    std::optional<uint64_t> unclaimed;  ///< Empty if a neighbour has taken too much, and must give way.
  };

  [[nodiscard]] Holdings holdings_beside(const HostedModel* wanted) const;
  [[nodiscard]] Pool whole_host() const { return {{}, host_.topology.free_bytes}; }
  [[nodiscard]] Pool nodes_of(const HostedModel& model) const;
  [[nodiscard]] uint64_t bytes_of_cards(const HostedModel& model) const;
  [[nodiscard]] Share share_in(const Pool& pool, const HostedModel& model, const Holdings& held) const;
  [[nodiscard]] std::vector<const HostedModel*> in_the_way_on_cards(const HostedModel& model) const;

  FrontHost host_;  ///< Its free memory includes what the models hold.
  const std::deque<HostedModel>& models_;
  std::map<std::string, uint64_t> idle_kept_bytes_;  ///< By the name of their model.
};

}  // namespace numoe::launch
