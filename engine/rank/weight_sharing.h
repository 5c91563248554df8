#pragma once

#include <optional>

#include "engine/model/shard.h"
#include "node/kept_slices.h"

namespace numoe::engine {

/// Puts a rank's matrices into a System V segment before they are read: so that they outlive it, or so that
/// the coordinator's cards can fetch its experts. Otherwise it does nothing. The methods go in their order,
/// and all ranks of a host end each before any begins the next.
class WeightSharing {
 public:
  WeightSharing(Shard& shard, const ModelFiles& files, const control::Load& load, const Shard::Owner& owner);

  /// Takes the slice that an earlier start has kept, if there is one with exactly these bytes. The shard then
  /// has no need to read them.
  void attach();
  /// Frees the slices of this model that this start replaces.
  void free_stale() const;
  /// Makes a new segment, unless one was attached.
  void create(Executor& threads, control::RankReport& report);
  /// Goes after the reading.
  void finish(control::RankReport& report) const;

 private:
  void share(int segment, const Mapping& mapping);

  Shard& shard_;
  size_t bytes_ = shard_.memory.weights.shared_bytes();
  bool serves_cards_;
  std::optional<node::SliceLabel> label_;  ///< If the weights are to be kept.
  std::optional<node::KeptSlice> new_slice_;
  int segment_ = -1;
};

/// The name by which kept weights know a model.
std::string kept_name_of(const std::string& model_path);

}  // namespace numoe::engine
