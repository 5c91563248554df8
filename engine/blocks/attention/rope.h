#pragma once

#include <array>
#include <memory>
#include <vector>

#include "engine/blocks/block.h"
#include "engine/load/keys.h"
#include "kernels/kernel_set.h"

namespace numoe::engine {

/// What a family knows of its RoPE, and files do not say.
struct RopeForm {
  kernels::RopePairing pairing;
  std::string base_key = "rope.freq_base";
  std::string size_key = "rope.dimension_count";
  float usual_beta_fast = 32;
  bool rounds_yarn_bounds = true;  ///< To whole pairs.
};

struct RopeConfig {
  kernels::RopePairing pairing;
  std::vector<double> frequencies = {};  ///< Of each rotated pair.
  double amplitude = 1;
  double yarn_factor = 1;  ///< 1 without YaRN.
  double position_shift = 0;

  /// With no scaling.
  static RopeConfig read_plain(const Keys& keys, size_t head_size, const RopeForm& form);
  /// With linear, YaRN or per-frequency scaling, as the file says.
  static RopeConfig read(const Keys& keys, const Weights& weights, size_t head_size, const RopeForm& form);

  /// Rotates a token as if it were so many positions later.
  [[nodiscard]] RopeConfig shifted(double positions) const;
  /// Undoes the rotation, but not the amplitude.
  [[nodiscard]] RopeConfig reversed() const;

  /// YaRN sharpens attention by 1 + strength · ln(factor).
  [[nodiscard]] double yarn_gain(double strength = 0.1) const {
    return 1 + strength * kernels::logarithm(yarn_factor);
  }
};

/// Rotary position embedding. Layers share one, so that the angles are worked out once in a step.
class Rope {
 public:
  explicit Rope(RopeConfig config) : config_(std::move(config)) {}

  [[nodiscard]] const RopeConfig& config() const { return config_; }
  /// How many of a head's values are rotated.
  [[nodiscard]] size_t size() const { return 2 * config_.frequencies.size(); }

  /// Makes room for the rotations on the device of a block that uses them.
  void place(const Weights& weights);
  /// The rotations of the step's tokens, for a head's values from `first` on.
  backend::Rotary rotary(const Pass& pass, size_t first = 0);

 private:
  struct Table {
    std::span<kernels::Rotation> rotations;
    const Batch* batch = nullptr;  ///< A drafter has one of its own.
    uint64_t serial = 0;

    /// Returns whether it was filled for another step.
    bool renew(const Batch& next);
  };

  RopeConfig config_;
  std::array<Table, backend::kDeviceCount> tables_;  ///< By Device.
};

/// Without a `rope`, it rotates nothing.
inline backend::Rotary rotary_of(const std::shared_ptr<Rope>& rope, const Pass& pass, size_t first = 0) {
  return rope ? rope->rotary(pass, first) : backend::Rotary{};
}

}  // namespace numoe::engine
