#pragma once

#include <memory>
#include <vector>

#include "engine/load/weights.h"
#include "engine/model/gpu_needs.h"
#include "node/arena.h"

namespace numoe::engine {

/// The coordinator's open GPUs. They must go before the memory that they have pinned.
class Cards {
 public:
  /// Throws an Error if a card lacks the memory.
  Cards(const control::Load& load, GpuNeeds needs);
  Cards(const Cards&) = delete;
  Cards& operator=(const Cards&) = delete;
  ~Cards();

  /// In the load's order, with null for idle ones.
  [[nodiscard]] std::vector<backend::Accelerator*> all() const;
  /// Lets all of them reach the memory. Returns whether it could.
  [[nodiscard]] bool pin(const node::Arena& memory) const;
  /// Lets them fetch experts from the coordinator's weights, and from those that the `others` on its host
  /// share. Throws an Error if it cannot map those.
  void reach_experts(ShardMemory& memory, std::span<const control::RankReport> others);
  /// Those of the others, which count as this rank's resident memory too.
  [[nodiscard]] size_t borrowed_bytes() const;

 private:
  [[nodiscard]] bool pin(std::span<const std::byte> bytes) const;

  GpuNeeds needs_;
  std::vector<Mapping> others_weights_;
  std::vector<std::unique_ptr<backend::Accelerator>> cards_;
};

}  // namespace numoe::engine
