#include "engine/rank/cards.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

namespace numoe::engine {

Cards::Cards(const control::Load& load, GpuNeeds needs) : needs_(std::move(needs)) {
  for (const control::GpuLoad::Card& card : load.gpu().cards()) {
    const CardNeeds& own = needs_.cards[cards_.size()];
    cards_.push_back(own.is_idle() ? nullptr : backend::open_gpu(card.number(), own.sizes));
  }
}

// The first holds the pins, on which work that the others have queued may rely.
Cards::~Cards() {
  while (!cards_.empty()) cards_.pop_back();
}

std::vector<backend::Accelerator*> Cards::all() const {
  std::vector<backend::Accelerator*> cards(cards_.size());
  std::ranges::transform(cards_, cards.begin(), [](const auto& card) { return card.get(); });
  return cards;
}

bool Cards::pin(const node::Arena& memory) const {
  backend::Accelerator& first =
      **std::ranges::find_if(cards_, [](const auto& card) { return card != nullptr; });
  return std::ranges::all_of(memory.used_spans(),
                             [&](std::span<const std::byte> bytes) { return first.pin(bytes); });
}

void Cards::prepare_streaming(const node::Arena& weights) const {
  if (!needs_.streams()) return;
  const bool is_pinned = pin(weights);
  if (!is_pinned) {
    spdlog::warn(
        "cannot pin {} of weights for the GPU, so prefill leaves their experts to the CPUs; free some memory",
        format_bytes(weights.allocated_bytes()));
  }
  const auto largest = std::ranges::max(weights.used_spans(), {}, &std::span<const std::byte>::size);
  for (size_t card = 0; card < cards_.size(); ++card) {
    if (!needs_.cards[card].streams) continue;
    // At a byte a second, streaming is never the faster way.
    cards_[card]->balance.link_bytes =
        backend::StreamBalance::Rate(is_pinned ? cards_[card]->measure_stream(largest) : 1);
  }
}

}  // namespace numoe::engine
