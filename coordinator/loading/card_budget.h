#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "coordinator/loading/card_rooms.h"
#include "engine/model/gpu_needs.h"

namespace numoe::coordinator {

/// A load in the making, beside the memory of its cards. A *card* is an index into the rooms.
struct CardBudget {
  void measure() { needs = engine::measure_gpu_needs(files, load, hosts); }

  [[nodiscard]] int64_t spare_bytes(size_t card) const {
    return static_cast<int64_t>(rooms[card].bytes) - static_cast<int64_t>(needs.cards[card].bytes());
  }
  /// From the one with the least to spare.
  [[nodiscard]] std::vector<size_t> cards_by_spare() const {
    std::vector<size_t> cards(rooms.size());
    std::iota(cards.begin(), cards.end(), 0);
    std::ranges::stable_sort(cards, {}, [&](size_t card) { return spare_bytes(card); });
    return cards;
  }
  [[nodiscard]] size_t fullest() const { return cards_by_spare().front(); }
  [[nodiscard]] bool fits() const { return spare_bytes(fullest()) >= 0; }
  [[nodiscard]] bool leaves_experts_to_cpus() const {
    return load.gpu().card_of_experts().size() < needs.experts.size();
  }

  const engine::ModelFiles& files;
  const comm::Hosts& hosts;
  std::vector<CardRoom> rooms;
  control::Load load;
  engine::GpuNeeds needs{};  ///< Of the load, when it was last measured.
};

}  // namespace numoe::coordinator
