#include "coordinator/loading/spare_memory.h"

#include <spdlog/spdlog.h>

#include <utility>

namespace numoe::coordinator {
namespace {

size_t wished_card(const CardBudget& budget, const ExpertPlaces::Wish& wish, size_t layer_card) {
  const std::vector<CardRoom>& rooms = budget.rooms;
  const auto named =
      std::ranges::find_if(rooms, [&](const CardRoom& room) { return room.number == wish.card; });
  return named == rooms.end() || rooms[layer_card].number == wish.card
             ? layer_card
             : static_cast<size_t>(named - rooms.begin());
}

bool is_placed(const CardBudget& budget, size_t layer) {
  return budget.load.gpu().card_of_experts().contains(static_cast<uint32_t>(layer));
}

class Spender {
 public:
  Spender(CardBudget& budget, const ExpertPlaces& places, SpareUses uses)
      : budget_(budget), places_(places), uses_(uses), added_(budget.rooms.size()) {}

  void spend() {
    for (const auto& [layer, experts] : budget_.needs.experts) {
      if (const ExpertPlaces::Wish wish = places_.of_layer(layer); wish.device == TensorPlace::kGpu)
        add(layer, wished_card(budget_, wish, experts.layer_card));
    }
    take_back_excess();
    if (will_leave_experts()) lengthen_steps();
    add_to_own_cards();
    add_to_other_cards();
    add_to_own_cards();
    take_back_excess();
    for (size_t card = 0; card < added_.size() && uses_.caching != ExpertCaching::kNever; ++card)
      add_cache(card);
  }

 private:
  /// Whether it is ours to place.
  [[nodiscard]] bool is_open(size_t layer) const {
    return !is_placed(budget_, layer) && places_.of_layer(layer).device == TensorPlace::kAny;
  }

  [[nodiscard]] int64_t open_bytes(size_t card) const {
    uint64_t bytes = 0;
    for (const auto& [layer, experts] : budget_.needs.experts)
      bytes += experts.layer_card == card && is_open(layer) ? experts.bytes : 0;
    return static_cast<int64_t>(bytes);
  }

  /// Then it takes no more whole layers, since the same memory serves more choices in a cache. With room for
  /// over three quarters, a cache gains less than its layers' trips to the host cost.
  [[nodiscard]] bool wants_cache(size_t card) const {
    return uses_.caching != ExpertCaching::kNever && 3 * open_bytes(card) > 4 * budget_.spare_bytes(card);
  }

  void add(size_t layer, size_t card) {
    const uint64_t bytes = budget_.needs.experts[layer].bytes;
    if (std::cmp_less(budget_.spare_bytes(card), bytes)) return;
    budget_.needs.cards[card].sizes.model_bytes += bytes;
    (*budget_.load.mutable_gpu()->mutable_card_of_experts())[static_cast<uint32_t>(layer)] =
        static_cast<uint32_t>(card);
    added_[card].push_back(static_cast<uint32_t>(layer));
  }

  void add_to_own_cards() {
    for (const auto& [layer, experts] : budget_.needs.experts) {
      if (is_open(layer) && !wants_cache(experts.layer_card)) add(layer, experts.layer_card);
    }
  }

  void add_to_other_cards() {
    for (const auto& [layer, experts] : budget_.needs.experts) {
      std::vector<size_t> cards = budget_.cards_by_spare();
      std::erase_if(cards, [&](size_t card) { return wants_cache(card); });
      if (is_open(layer) && !cards.empty()) add(layer, cards.back());
    }
  }

  /// Padding, and buffers for a card's first experts, may have come on top.
  void take_back_excess() {
    for (budget_.measure(); !budget_.fits() && !added_[budget_.fullest()].empty(); budget_.measure()) {
      std::vector<uint32_t>& added = added_[budget_.fullest()];
      budget_.load.mutable_gpu()->mutable_card_of_experts()->erase(added.back());
      added.pop_back();
    }
  }

  [[nodiscard]] bool will_leave_experts() const {
    int64_t spare = 0;
    for (size_t card = 0; card < added_.size(); ++card) spare += budget_.spare_bytes(card) - open_bytes(card);
    return spare < 0 || std::ranges::any_of(budget_.needs.experts, [&](const auto& entry) {
             return !is_placed(budget_, entry.first) && !is_open(entry.first);
           });
  }

  /// An expert is streamed once for each step, however many tokens that has.
  void lengthen_steps() {
    constexpr int64_t kSpareBytesForEachSpent = 4;
    if (!budget_.needs.streams()) return;
    const CardBudget before = budget_;
    // What longer steps take, experts that are ours to place lose. That is not worth it if few are missing.
    std::vector<int64_t> worth;
    for (size_t card = 0; card < added_.size(); ++card) {
      const int64_t spare = before.spare_bytes(card);
      worth.push_back(open_bytes(card) > spare ? std::min(spare, open_bytes(card) - spare) : spare);
    }
    for (size_t tokens = uses_.most_step_tokens; tokens > before.load.max_step_tokens(); tokens /= 2) {
      budget_.load.set_max_step_tokens(static_cast<uint32_t>(tokens));
      budget_.measure();
      const auto can_afford = [&](size_t card) {
        return kSpareBytesForEachSpent * (before.spare_bytes(card) - budget_.spare_bytes(card)) <=
               worth[card];
      };
      if (std::ranges::all_of(budget_.cards_by_spare(), can_afford)) return;
    }
    budget_.load = before.load;
    budget_.needs = before.needs;
  }

  /// Each layer gets as many slots.
  void add_cache(size_t card) {
    std::vector<uint32_t> layers;
    uint64_t slot_bytes = 0;
    size_t most_slots = SIZE_MAX;
    for (const auto& [layer, experts] : budget_.needs.experts) {
      const bool is_refused =
          places_.of_layer(layer).device == TensorPlace::kCpu && uses_.caching == ExpertCaching::kAuto;
      if (experts.layer_card != card || is_placed(budget_, layer) || is_refused) continue;
      layers.push_back(static_cast<uint32_t>(layer));
      slot_bytes += experts.bytes / experts.count;
      most_slots = std::min(most_slots, experts.count);
    }
    if (layers.empty()) return;
    auto& cached = *budget_.load.mutable_gpu()->mutable_cached_experts();
    // The first measurement shows what buffers come on top.
    for (size_t slots =
             std::min<size_t>(most_slots, static_cast<size_t>(budget_.spare_bytes(card)) / slot_bytes);
         slots != 0;
         slots -= std::min(slots, ceil_div(static_cast<size_t>(-budget_.spare_bytes(card)), slot_bytes))) {
      for (const uint32_t layer : layers) cached[layer] = static_cast<uint32_t>(slots);
      budget_.measure();
      if (budget_.spare_bytes(card) >= 0) return;
    }
    for (const uint32_t layer : layers) cached.erase(layer);
    budget_.measure();
  }

  CardBudget& budget_;
  const ExpertPlaces& places_;
  SpareUses uses_;
  std::vector<std::vector<uint32_t>> added_;  ///< The layers whose experts each card got.
};

}  // namespace

void spend_spare_memory(CardBudget& budget, const ExpertPlaces& places, SpareUses uses) {
  // All experts may fit only with no buffers for streaming them, or with shorter steps.
  constexpr uint32_t kLeastStepTokens = 512;
  for (uint32_t tokens = budget.load.max_step_tokens();; tokens /= 2) {
    CardBudget whole = budget;
    whole.load.mutable_gpu()->set_streaming(control::GpuLoad::NEVER);
    whole.load.set_max_step_tokens(tokens);
    whole.measure();
    Spender(whole, places, {ExpertCaching::kNever, 0}).spend();
    if (!whole.leaves_experts_to_cpus()) {
      whole.load.mutable_gpu()->set_streaming(budget.load.gpu().streaming());
      budget.load = whole.load;
      return budget.measure();
    }
    if (uses.most_step_tokens == 0 || tokens / 2 < kLeastStepTokens) break;
  }
  Spender(budget, places, uses).spend();
}

void warn_of_ungranted(const CardBudget& budget, const ExpertPlaces& places) {
  for (size_t card = 0; card < budget.rooms.size(); ++card) {
    size_t layers = 0;
    uint64_t bytes = 0;
    for (const auto& [layer, experts] : budget.needs.experts) {
      const ExpertPlaces::Wish wish = places.of_layer(layer);
      if (wish.device != TensorPlace::kGpu || wished_card(budget, wish, experts.layer_card) != card ||
          is_placed(budget, layer))
        continue;
      ++layers;
      bytes += experts.bytes;
    }
    if (layers == 0) continue;
    spdlog::warn(
        "the experts of {} of the layers asked onto CUDA{} stay with the CPUs: they take {} beside {} for "
        "the "
        "rest, but {}",
        layers, budget.rooms[card].number, format_bytes(bytes),
        format_bytes(budget.needs.cards[card].bytes()), budget.rooms[card].describe());
  }
}

void suggest_shorter_context(const CardBudget& budget, const ExpertPlaces& places, uint64_t context) {
  constexpr int64_t kRoomForEachByteWorthSaying = 10;
  const auto lacks_room = [&](const auto& entry) {
    return !is_placed(budget, entry.first) && places.of_layer(entry.first).device != TensorPlace::kCpu;
  };
  if (context >= budget.load.context() || std::ranges::none_of(budget.needs.experts, lacks_room)) return;
  CardBudget shorter = budget;
  shorter.load.set_context(context);
  shorter.measure();
  int64_t freed = 0;
  uint64_t room = 0;
  for (size_t card = 0; card < budget.rooms.size(); ++card) {
    freed += shorter.spare_bytes(card) - budget.spare_bytes(card);
    room += budget.rooms[card].bytes;
  }
  if (std::cmp_less(freed * kRoomForEachByteWorthSaying, room)) return;
  spdlog::info("for more speed, lower -c: {} tokens in place of {} would leave {} more VRAM for experts",
               context, budget.load.context(), format_bytes(static_cast<uint64_t>(freed)));
}

}  // namespace numoe::coordinator
