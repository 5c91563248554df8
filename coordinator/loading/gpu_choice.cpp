// Which layers and experts go to which card.

#include <spdlog/spdlog.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "coordinator/loading/card_rooms.h"
#include "coordinator/loading/expert_places.h"
#include "coordinator/loading/loading.h"
#include "engine/sharding/plan.h"

namespace numoe::coordinator {
namespace {

/// An expert is streamed once for each step, however many tokens it has.
constexpr uint32_t kGpuStepTokens = 2048;

/// Changes a load until it fits its cards. A *card* is an index into the rooms.
class CardFitter {
 public:
  CardFitter(const engine::ModelFiles& files, const ModelOptions& options, size_t ranks, control::Load load)
      : files_(files),
        options_(options),
        ranks_(ranks),
        rooms_(find_card_rooms(options)),
        load_(std::move(load)) {}

  control::Load fit(const ExpertPlaces& places) {
    deal_layers();
    make_room();
    places.warn_of_unmet(load_, needs_);
    fill_with_experts(places);
    warn_of_ungranted(places);
    report();
    return load_;
  }

 private:
  void measure() { needs_ = engine::measure_gpu_needs(files_, load_, ranks_); }

  [[nodiscard]] int64_t spare_bytes(size_t card) const {
    return static_cast<int64_t>(rooms_[card].bytes) - static_cast<int64_t>(needs_.cards[card].bytes());
  }

  /// From the one with the least to spare.
  [[nodiscard]] std::vector<size_t> cards_by_spare() const {
    std::vector<size_t> cards(rooms_.size());
    std::iota(cards.begin(), cards.end(), 0);
    std::ranges::stable_sort(cards, {}, [&](size_t card) { return spare_bytes(card); });
    return cards;
  }
  [[nodiscard]] size_t fullest() const { return cards_by_spare().front(); }
  [[nodiscard]] bool fits() const { return spare_bytes(fullest()) >= 0; }

  [[nodiscard]] size_t layers_of(size_t card) const {
    return load_.gpu().cards(static_cast<int>(card)).layers();
  }
  void set_layers(size_t card, size_t layers) {
    load_.mutable_gpu()->mutable_cards(static_cast<int>(card))->set_layers(static_cast<uint32_t>(layers));
  }

  void deal_layers() {
    for (const CardRoom& room : rooms_) load_.mutable_gpu()->add_cards()->set_number(room.number);
    const size_t asked = options_.gpu.layers < 0 ? INT32_MAX : static_cast<size_t>(options_.gpu.layers);
    set_layers(0, asked);
    measure();
    const size_t layers = needs_.cards[0].layers.size();
    if (layers < std::min(asked, needs_.model_layers))
      spdlog::warn("-ngl {} gives the GPU only {} layers, since those that share an indexer stay together",
                   asked, layers);
    if (layers == needs_.model_layers && options_.attention == AttentionSplit::kSharded)
      spdlog::warn("--attention sharded does nothing, since every layer's attention is on the GPU");

    std::vector<uint64_t> shares(rooms_.size());
    std::ranges::transform(rooms_, shares.begin(), &CardRoom::share);
    for (size_t card = 0; const Range own : engine::apportion(layers, shares)) set_layers(card++, own.size());
  }

  /// Layers differ in size, and one card also has the output matrix. So layers move from a card that is too
  /// full to the emptiest, for as long as that has room.
  bool even_out() {
    measure();
    // The output matrix may follow a layer, so two cards could pass one back and forth for ever.
    for (size_t moves = 0; moves < needs_.model_layers && !fits() && options_.gpu.proportions.empty();
         ++moves) {
      const size_t from = fullest();
      const size_t to = cards_by_spare().back();
      if (spare_bytes(to) <= 0 || layers_of(from) == 0) break;
      const control::Load before = load_;
      set_layers(from, layers_of(from) - 1);
      set_layers(to, layers_of(to) + 1);
      measure();
      if (spare_bytes(to) >= 0) continue;
      load_ = before;
      measure();
      break;
    }
    return fits();
  }

  /// Gives up some context, and then streaming, as far as the options left them open and the room demands.
  void shrink() {
    while (!even_out() && load_.context() > load_.least_context())
      load_.set_context(std::max<uint64_t>(load_.context() / 4 * 3, load_.least_context()));
    if (!fits() && load_.gpu().streaming() == control::GpuLoad::WHEN_FASTER) {
      const size_t card = fullest();
      const uint64_t with_streaming = needs_.cards[card].bytes();
      load_.mutable_gpu()->set_streaming(control::GpuLoad::NEVER);
      if (even_out()) {
        spdlog::warn(
            "prefill leaves the experts to the CPUs, since streaming them needs {} in all, but {}; lower -ub "
            "or -c",
            format_bytes(with_streaming), rooms_[card].describe());
      }
    }
  }

  void make_room() {
    const control::Load wanted = load_;
    shrink();
    if (!fits() && load_.drafter() == control::MTP_BLOCK && options_.speculation.is_automatic()) {
      load_ = wanted;
      load_.clear_drafter();
      shrink();
      if (fits()) spdlog::warn("drafting without the MTP block, for lack of memory on the GPU");
    }
    const size_t card = fullest();
    if (!fits()) {
      throw backend::Unusable(
          "the layers of CUDA{} need {} without their experts, {} of it for the cache, but {}; lower -ngl, "
          "-c or -ub",
          rooms_[card].number, format_bytes(needs_.cards[card].bytes()),
          format_bytes(needs_.cards[card].cache_bytes), rooms_[card].describe());
    }
    if (load_.context() < wanted.context())
      spdlog::warn("the context is {} tokens, not {}, since {}; for more, lower -ngl", load_.context(),
                   wanted.context(), rooms_[card].describe());
  }

  [[nodiscard]] size_t wished_card(const ExpertPlaces::Wish& wish, size_t layer_card) const {
    const auto named =
        std::ranges::find_if(rooms_, [&](const CardRoom& room) { return room.number == wish.card; });
    return named == rooms_.end() || rooms_[layer_card].number == wish.card
               ? layer_card
               : static_cast<size_t>(named - rooms_.begin());
  }

  /// Those that were asked for go first. The rest go to their layers' cards, and then to any with room.
  void fill_with_experts(const ExpertPlaces& places) {
    auto& placed = *load_.mutable_gpu()->mutable_card_of_experts();
    std::vector<std::vector<uint32_t>> added(rooms_.size());
    const auto add = [&](size_t layer, size_t card) {
      const auto key = static_cast<uint32_t>(layer);
      const uint64_t bytes = needs_.experts[layer].bytes;
      if (placed.contains(key) || std::cmp_less(spare_bytes(card), bytes)) return;
      needs_.cards[card].sizes.model_bytes += bytes;
      placed[key] = static_cast<uint32_t>(card);
      added[card].push_back(key);
    };
    for (const TensorPlace device : {TensorPlace::kGpu, TensorPlace::kAny}) {
      for (const auto& [layer, experts] : needs_.experts) {
        if (const ExpertPlaces::Wish wish = places.of_layer(layer); wish.device == device)
          add(layer, wished_card(wish, experts.layer_card));
      }
    }
    for (const auto& [layer, experts] : needs_.experts) {
      if (places.of_layer(layer).device == TensorPlace::kAny) add(layer, cards_by_spare().back());
    }
    // Padding, and buffers for a card's first experts, may have come on top.
    for (measure(); !fits() && !added[fullest()].empty(); measure()) {
      placed.erase(added[fullest()].back());
      added[fullest()].pop_back();
    }
  }

  void warn_of_ungranted(const ExpertPlaces& places) const {
    for (size_t card = 0; card < rooms_.size(); ++card) {
      size_t layers = 0;
      uint64_t bytes = 0;
      for (const auto& [layer, experts] : needs_.experts) {
        const ExpertPlaces::Wish wish = places.of_layer(layer);
        if (wish.device != TensorPlace::kGpu || wished_card(wish, experts.layer_card) != card ||
            load_.gpu().card_of_experts().contains(static_cast<uint32_t>(layer)))
          continue;
        ++layers;
        bytes += experts.bytes;
      }
      if (layers == 0) continue;
      spdlog::warn(
          "the experts of {} of the layers asked onto CUDA{} stay with the CPUs: they take {} beside {} for "
          "the rest, but {}",
          layers, rooms_[card].number, format_bytes(bytes), format_bytes(needs_.cards[card].bytes()),
          rooms_[card].describe());
    }
  }

  void report() const {
    if (options_.gpu.streaming == Streaming::kAlways && !needs_.streams())
      spdlog::warn(
          "--stream-experts always does nothing, since the GPU has all its experts or a step has too few "
          "tokens");
    for (size_t card = 0; card < rooms_.size(); ++card) {
      const engine::CardNeeds& own = needs_.cards[card];
      const auto expert_layers = std::ranges::count_if(
          load_.gpu().card_of_experts(), [&](const auto& entry) { return entry.second == card; });
      spdlog::info("CUDA{}, {}: {}{} of {} layers and the experts of {}, in {} of {}", rooms_[card].number,
                   rooms_[card].name, own.has_output ? "the output, " : "", own.layers.size(),
                   needs_.model_layers, expert_layers, format_bytes(own.bytes()),
                   format_bytes(rooms_[card].bytes));
    }
  }

  const engine::ModelFiles& files_;
  const ModelOptions& options_;
  size_t ranks_;
  std::vector<CardRoom> rooms_;
  control::Load load_;
  engine::GpuNeeds needs_{};  ///< Of the load, when it was last measured.
};

}  // namespace

void add_gpu(const engine::ModelFiles& files, const ModelOptions& options, size_t ranks,
             control::Load& load) {
  const GpuOptions& asked = options.gpu;
  const ExpertPlaces places(files, load, asked);
  if (asked.cards && asked.cards->empty()) return;
  if (asked.layers == 0) {
    if (asked != GpuOptions{} || options.split_mode == SplitMode::kNone)
      spdlog::warn("options for the GPU do nothing without -ngl; to use one, add -ngl all");
    return;
  }
  control::Load wanted = load;
  // A GPU's buffers take memory whether they are used or not.
  wanted.set_max_step_tokens(
      static_cast<uint32_t>(std::min<size_t>({options.step_tokens != 0 ? options.step_tokens : kGpuStepTokens,
                                              options.batch_tokens, load.context()})));
  control::GpuLoad& gpu = *wanted.mutable_gpu();
  if (asked.streaming == Streaming::kAlways) gpu.set_streaming(control::GpuLoad::ALWAYS);
  if (asked.streaming == Streaming::kNever) gpu.set_streaming(control::GpuLoad::NEVER);
  try {
    load = CardFitter(files, options, ranks, wanted).fit(places);
  } catch (const backend::Unusable& error) {
    spdlog::warn("running on the CPUs alone: {}", error.what());
  }
}

}  // namespace numoe::coordinator
