#pragma once

#include <memory>
#include <vector>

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
  /// If any experts may be streamed, pins the weights and measures each card's link.
  void prepare_streaming(const node::Arena& weights) const;

 private:
  GpuNeeds needs_;
  std::vector<std::unique_ptr<backend::Accelerator>> cards_;
};

}  // namespace numoe::engine
