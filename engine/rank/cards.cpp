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

bool Cards::pin(std::span<const std::byte> bytes) const {
  return (*std::ranges::find_if(cards_, [](const auto& card) { return card != nullptr; }))->pin(bytes);
}

bool Cards::pin(const node::Arena& memory) const {
  return std::ranges::all_of(memory.used_spans(),
                             [&](std::span<const std::byte> bytes) { return pin(bytes); });
}

void Cards::reach_experts(ShardMemory& memory, std::span<const control::RankReport> others) {
  if (memory.experts.own().empty()) return;
  std::vector<std::span<const std::byte>> spans = memory.weights.used_spans();
  for (const control::RankReport& other : others) {
    std::vector<const std::byte*> list;
    if (other.has_shared()) {
      const Mapping& weights = others_weights_.emplace_back(map_segment(other.shared().segment()));
      if (!weights) {
        throw Error("the GPU cannot reach the other ranks' weights: {}; start all ranks in one IPC namespace",
                    errno_text());
      }
      spans.emplace_back(weights.get(), size_of(weights));
      for (const uint64_t offset : other.shared().offsets()) list.push_back(weights.get() + offset);
    }
    memory.experts.add_list(std::move(list));
  }
  const bool is_pinned =
      std::ranges::all_of(spans, [&](std::span<const std::byte> bytes) { return pin(bytes); });
  memory.experts.complete(is_pinned);
  if (!is_pinned) {
    return spdlog::warn(
        "cannot pin the weights for the GPU, so no experts are streamed or replaced in its cache; free some "
        "memory");
  }
  const auto largest = std::ranges::max(spans, {}, &std::span<const std::byte>::size);
  for (size_t card = 0; card < cards_.size(); ++card) {
    if (needs_.cards[card].streams)
      cards_[card]->balance.link_bytes = backend::StreamBalance::Rate(cards_[card]->measure_stream(largest));
  }
}

size_t Cards::borrowed_bytes() const {
  size_t bytes = 0;
  for (const Mapping& weights : others_weights_) bytes += size_of(weights);
  return bytes;
}

}  // namespace numoe::engine
