#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/routing.h"
#include "engine/protocol/control.pb.h"

namespace numoe::engine {

/// Counts a rank's choices of experts since the load.
class ExpertUse {
 public:
  struct Routes {
    size_t layer;
    size_t experts;
    std::span<const backend::ExpertChoice> choices;
  };

  void count(const Routes& routes);
  /// For choices that a card has yet to write. `end_step` counts them.
  void count_later(const Routes& routes) { unwritten_.push_back(routes); }
  void end_step();

  /// What has been added to an `earlier` copy.
  [[nodiscard]] google::protobuf::RepeatedPtrField<control::LayerUse> since(const ExpertUse& earlier) const;

  control::ExpertCacheUse cache;

 private:
  std::vector<std::vector<uint64_t>> choices_;  ///< By layer and expert.
  std::vector<Routes> unwritten_;
};

}  // namespace numoe::engine
