#pragma once

#include <deque>

#include "launch/front/hosted_model.h"

namespace numoe::launch {

/// Divides a host's memory among a front's models. Left alone, each child would size its caches for all of
/// it.
class MemoryBudget {
 public:
  MemoryBudget(const FrontHost& host, const std::deque<HostedModel>& models)
      : host_(host), at_start_(host.topology), models_(models) {}

  /// Follows what other programs have taken or given back, as far as the host's free memory proves it.
  void note_free_memory(uint64_t bytes);

  // These require that the model is measured.
  [[nodiscard]] Allowance allowance(const HostedModel& model) const;
  /// The models of which one must give way before this one loads: loaded ones, and those with kept weights.
  /// None is in the way of one that cannot fit anyway, whose child then says what it lacks.
  [[nodiscard]] std::vector<const HostedModel*> in_the_way(const HostedModel& model) const;

 private:
  [[nodiscard]] uint64_t needed_bytes(const HostedModel& model) const {
    return allowance(model).bytes * model.replicas.size();
  }
  [[nodiscard]] uint64_t held_bytes(const HostedModel& model) const;
  [[nodiscard]] uint64_t bytes_of_nodes(const HostedModel& model) const;
  [[nodiscard]] uint64_t bytes_of_cards(const HostedModel& model) const;
  [[nodiscard]] uint64_t share_of_spare(const HostedModel& model) const;
  [[nodiscard]] bool can_ever_fit(const HostedModel& model) const;
  [[nodiscard]] std::vector<const HostedModel*> in_the_way_on_cards(const HostedModel& model) const;

  FrontHost host_;
  node::Topology at_start_;
  const std::deque<HostedModel>& models_;
};

}  // namespace numoe::launch
