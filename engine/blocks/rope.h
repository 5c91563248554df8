#pragma once

#include <vector>

#include "engine/load/keys.h"
#include "engine/load/weights.h"
#include "engine/pass.h"
#include "kernels/vector_math.h"

namespace numoe::engine {

/// Rotary position embedding, with linear, YaRN or per-frequency scaling. Layers share one, so that the
/// angles are worked out once in a step.
class Rope {
 public:
  Rope(const Keys& keys, const Weights& weights, size_t head_size, kernels::RopePairing pairing);

  void prepare(const Pass& pass);
  void turn(float* head, size_t token) const {
    kernels::rotate_pairs(head, rotations_.subspan(token * frequencies_.size(), frequencies_.size()),
                          pairing_);
  }

 private:
  void scale_by_yarn(const Keys& keys, double base, double factor);

  kernels::RopePairing pairing_;
  std::vector<double> frequencies_;
  float amplitude_ = 1;
  std::span<kernels::Rotation> rotations_;
  uint64_t prepared_step_ = 0;
};

}  // namespace numoe::engine
