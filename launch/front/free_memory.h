#pragma once

#include <map>
#include <vector>

#include "launch/front/hosted_model.h"

namespace numoe::launch {

/// Memory that several models draw on: that of some nodes, or with none the host's, which may have a limit.
struct MemoryPool {
  std::vector<unsigned> nodes;
  uint64_t bytes;

  /// How much of so many bytes of a model lie in it.
  [[nodiscard]] uint64_t part(const HostedModel& model, uint64_t whole) const;
};

/// What a host would have free with none of a front's models in it. While some are, that can only be
/// estimated, since a child fills its caches as it goes.
class FreeMemory {
 public:
  /// The bounds of what a model has taken.
  struct Taken {
    const HostedModel* model;
    uint64_t least;
    uint64_t most;
  };

  explicit FreeMemory(const node::Topology& without_models);

  /// Follows what other programs have taken or given back, as far as the memory that is free `now` proves it.
  void correct(const node::Topology& now, const std::vector<Taken>& taken);

  /// To share out. No nodes mean the host.
  [[nodiscard]] MemoryPool likely(const std::vector<unsigned>& nodes) const {
    return {nodes, sum(nodes, &Estimate::likely)};
  }
  /// To refuse a model by. It assumes that other programs have given back whatever they may have.
  [[nodiscard]] uint64_t at_best(const std::vector<unsigned>& nodes) const {
    return sum(nodes, &Estimate::at_best);
  }

 private:
  struct Estimate {
    uint64_t likely;
    uint64_t highest = likely;  ///< So far.
    uint64_t at_best = likely;
  };

  static void correct(Estimate& estimate, const MemoryPool& free, uint64_t capacity,
                      const std::vector<Taken>& taken);
  [[nodiscard]] uint64_t sum(const std::vector<unsigned>& nodes, uint64_t Estimate::*figure) const;

  Estimate host_;
  std::map<unsigned, Estimate> nodes_;
};

}  // namespace numoe::launch
