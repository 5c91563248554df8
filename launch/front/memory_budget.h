#pragma once

#include <deque>

#include "launch/front/hosted_model.h"

namespace numoe::launch {

/// Divides a host's memory among a front's models. Left alone, each child would size its caches for all of
/// it.
class MemoryBudget {
 public:
  /// Of one replica.
  struct Allowance {
    Settings settings;  ///< They keep any sizes that the model was told.
    size_t context;
    uint64_t bytes;
  };

  MemoryBudget(const FrontHost& host, const std::deque<HostedModel>& models) : host_(host), models_(models) {}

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

  const FrontHost& host_;
  const std::deque<HostedModel>& models_;
};

}  // namespace numoe::launch
