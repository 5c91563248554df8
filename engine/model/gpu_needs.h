#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "backend/accelerator.h"
#include "comm/world.h"
#include "engine/model/model_files.h"
#include "engine/protocol/control.pb.h"

namespace numoe::engine {

struct CardNeeds {
  backend::DeviceSizes sizes;
  /// They may differ from those asked for, so that none is parted from one that it must follow.
  Range layers;
  bool has_output = false;
  uint64_t cache_bytes = 0;  ///< Part of the sizes.
  bool streams = false;      ///< Some experts may be streamed to it.
  // Of its layers with a cache of experts.
  size_t cached_experts = 0;
  size_t cacheable_experts = 0;

  /// Then it is not opened.
  [[nodiscard]] bool is_idle() const { return sizes.model_bytes == 0; }
  [[nodiscard]] uint64_t bytes() const { return is_idle() ? 0 : sizes.total_bytes(); }
};

struct GpuNeeds {
  struct Experts {
    size_t layer_card;  ///< Where the rest of their layer is.
    uint64_t bytes;
    size_t count;
  };

  size_t model_layers;
  std::vector<CardNeeds> cards = {};
  std::map<size_t, Experts> experts = {};  ///< Of each layer on a card that has any, wherever they are.

  [[nodiscard]] bool streams() const { return std::ranges::any_of(cards, &CardNeeds::streams); }
};

/// What a load would take of its cards, from the model's header alone. Throws backend::Unusable if they
/// cannot run the model.
GpuNeeds measure_gpu_needs(const ModelFiles& files, const control::Load& load, const comm::Hosts& hosts);

}  // namespace numoe::engine
