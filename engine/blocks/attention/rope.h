#pragma once

#include <vector>

#include "engine/load/keys.h"
#include "engine/load/weights.h"
#include "engine/pass.h"
#include "kernels/vector_math.h"

namespace numoe::engine {

struct RopeConfig {
  kernels::RopePairing pairing;
  std::vector<double> frequencies = {};  ///< Of each pair that turns.
  double amplitude = 1;
  double yarn_factor = 1;  ///< 1 without YaRN.

  /// With no scaling. Keys for sliding layers end in a `suffix`.
  static RopeConfig read_plain(const Keys& keys, size_t head_size, kernels::RopePairing pairing,
                               const std::string& suffix = "");
  /// With linear, YaRN or per-frequency scaling, as the file says.
  static RopeConfig read(const Keys& keys, const Weights& weights, size_t head_size,
                         kernels::RopePairing pairing, float usual_beta_fast = 32);

  /// YaRN sharpens attention by 1 + strength · ln(factor).
  [[nodiscard]] double yarn_gain(double strength = 0.1) const {
    return 1 + strength * kernels::logarithm(yarn_factor);
  }
};

/// Rotary position embedding. Layers share one, so that the angles are worked out once in a step.
class Rope {
 public:
  Rope(RopeConfig config, const Weights& weights);

  /// How many of a head's first values turn.
  [[nodiscard]] size_t size() const { return 2 * pairs_; }

  void prepare(const Pass& pass);
  void turn(float* head, size_t token) const {
    kernels::rotate_pairs(head, rotations_.subspan(token * pairs_, pairs_), config_.pairing);
  }

 private:
  RopeConfig config_;
  size_t pairs_;
  std::span<kernels::Rotation> rotations_;
  uint64_t prepared_step_ = 0;
};

}  // namespace numoe::engine
