// Which layers go to which card.

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "coordinator/loading/loading.h"
#include "coordinator/loading/spare_memory.h"
#include "engine/sharding/plan.h"

namespace numoe::coordinator {
namespace {

constexpr size_t kGpuStepTokens = 2048;
constexpr size_t kMostStreamingStepTokens = 8192;
/// A card that nobody asked for gives up layers, rather than leave an agent less context than this.
constexpr uint64_t kLeastUnaskedContext = 32768;

/// Changes a load until it fits its cards.
class CardFitter : CardBudget {
 public:
  CardFitter(CardBudget budget, const ModelOptions& options)
      : CardBudget(std::move(budget)),
        options_(options),
        least_context_(std::max(load.least_context(), is_automatic() ? kLeastUnaskedContext : 0)) {}

  control::Load fit(const ExpertPlaces& places, const engine::Hardware& hardware) {
    deal_layers();
    make_room();
    places.warn_of_unmet(load, needs);
    spend_spare(places, hardware);
    warn_of_ungranted(*this, places);
    warn_of_idle_options();
    suggest_shorter_context(*this, places, std::max(least_context_, kLeastUnaskedContext));
    return load;
  }

 private:
  [[nodiscard]] bool is_automatic() const { return options_.gpu.layers == GpuOptions::kAutoLayers; }

  [[nodiscard]] size_t layers_of(size_t card) const {
    return load.gpu().cards(static_cast<int>(card)).layers();
  }
  void set_layers(size_t card, size_t layers) {
    load.mutable_gpu()->mutable_cards(static_cast<int>(card))->set_layers(static_cast<uint32_t>(layers));
  }

  void deal(size_t layers) {
    std::vector<uint64_t> shares(rooms.size());
    std::ranges::transform(rooms, shares.begin(), &CardRoom::share);
    for (size_t card = 0; const Range own : engine::apportion(layers, shares)) set_layers(card++, own.size());
  }

  void deal_layers() {
    for (const CardRoom& room : rooms) {
      control::GpuLoad::Card& card = *load.mutable_gpu()->add_cards();
      card.set_number(room.number);
      card.set_name(room.card.name);
      card.set_room_bytes(room.bytes);
      card.set_bytes_per_second(room.card.speeds.bytes);
      card.set_cycles_per_second(room.card.speeds.cycles);
      card.set_link_bytes_per_second(room.card.speeds.link_bytes);
    }
    const size_t asked = options_.gpu.layers < 0 ? INT32_MAX : static_cast<size_t>(options_.gpu.layers);
    set_layers(0, asked);
    measure();
    const size_t layers = needs.cards[0].layers.size();
    if (layers < std::min(asked, needs.model_layers))
      spdlog::warn("-ngl {} gives the GPU only {} layers, since those that share an indexer stay together",
                   asked, layers);
    if (layers == needs.model_layers && options_.attention == AttentionSplit::kSharded)
      spdlog::warn("--attention sharded does nothing, since every layer's attention is on the GPU");
    deal(layers);
  }

  /// Layers differ in size, and one card also has the output matrix. So layers move from a card that is too
  /// full to the emptiest, for as long as that has room.
  bool even_out() {
    measure();
    // The output matrix may follow a layer, so two cards could pass one back and forth for ever.
    for (size_t moves = 0; moves < needs.model_layers && !fits() && options_.gpu.proportions.empty();
         ++moves) {
      const size_t from = fullest();
      const size_t to = cards_by_spare().back();
      if (spare_bytes(to) <= 0 || layers_of(from) == 0) break;
      const control::Load before = load;
      set_layers(from, layers_of(from) - 1);
      set_layers(to, layers_of(to) + 1);
      measure();
      if (spare_bytes(to) >= 0) continue;
      load = before;
      measure();
      break;
    }
    return fits();
  }

  /// Gives up some context, and then streaming, as far as the options left them open and the room demands.
  void shrink() {
    while (!even_out() && load.context() > least_context_)
      load.set_context(std::max<uint64_t>(load.context() / 4 * 3, least_context_));
    if (!fits() && load.gpu().streaming() == control::GpuLoad::WHEN_FASTER) {
      why_no_streaming_ = fmt::format("{} in all, but {}", format_bytes(needs.cards[fullest()].bytes()),
                                      rooms[fullest()].describe());
      load.mutable_gpu()->set_streaming(control::GpuLoad::NEVER);
      even_out();
    }
  }

  void give_up_layers(const control::Load& wanted) {
    const uint64_t context = load.context();
    load = wanted;
    load.set_context(context);
    size_t layers = engine::gpu_layer_count(load);
    while (!even_out() && layers > 1) {
      const size_t card = fullest();
      layers = std::clamp<size_t>(layers * rooms[card].bytes / needs.cards[card].bytes(), 1, layers - 1);
      deal(layers);
    }
    if (fits())
      spdlog::warn("only {} of {} layers fit on the GPU; for more, lower -c", layers, needs.model_layers);
  }

  void make_room() {
    const control::Load wanted = load;
    shrink();
    if (!fits() && load.drafter() == control::MTP_BLOCK && options_.speculation.is_automatic()) {
      load = wanted;
      load.clear_drafter();
      shrink();
      if (fits()) spdlog::warn("drafting without the MTP block, for lack of memory on the GPU");
    }
    if (!fits() && is_automatic()) give_up_layers(wanted);
    const size_t card = fullest();
    if (!fits()) {
      throw backend::Unusable(
          "the layers of CUDA{} need {} without their experts, {} of it for the cache, but {}; lower {}"
          "-c or -ub",
          rooms[card].number, format_bytes(needs.cards[card].bytes()),
          format_bytes(needs.cards[card].cache_bytes), rooms[card].describe(),
          engine::gpu_layer_count(load) > 1 ? "-ngl, " : "");
    }
    if (load.context() < wanted.context())
      spdlog::warn("the context is {} tokens, not {}, since {}; for more, lower -ngl", load.context(),
                   wanted.context(), rooms[card].describe());
  }

  /// A cache and long steps take the host's memory too. Where that is short, whole layers relieve it instead.
  void spend_spare(const ExpertPlaces& places, const engine::Hardware& hardware) {
    const control::Load before = load;
    // Steps in which every token has logits would need room for those too.
    const bool may_lengthen = options_.step_tokens == 0 && load.max_step_outputs() != 0;
    const size_t most_tokens =
        std::min<size_t>({kMostStreamingStepTokens, options_.batch_tokens, load.context()});
    // Uploads do not go through the relay that other hosts' rows would need.
    const ExpertCaching caching = hosts.size() == 1 ? options_.gpu.caching : ExpertCaching::kNever;
    spend_spare_memory(*this, places, {caching, may_lengthen ? most_tokens : 0});
    const bool is_frugal =
        load.gpu().cached_experts().empty() && load.max_step_tokens() == before.max_step_tokens();
    if (is_frugal || engine::propose(files, load, hardware)[0].shortage.empty()) return;
    spdlog::info(
        "the host's memory is short, so the GPU takes whole layers of experts, in steps of {} tokens",
        before.max_step_tokens());
    load = before;
    measure();
    spend_spare_memory(*this, places, {ExpertCaching::kNever, 0});
  }

  void warn_of_idle_options() const {
    if (options_.gpu.streaming == Streaming::kAuto && load.gpu().streaming() == control::GpuLoad::NEVER &&
        leaves_experts_to_cpus())
      spdlog::warn("prefill leaves the experts to the CPUs, since streaming them needs {}; lower -ub or -c",
                   why_no_streaming_);
    if (options_.gpu.streaming == Streaming::kAlways && !needs.streams())
      spdlog::warn(
          "--stream-experts always does nothing, since the GPU has all its experts or a step has too few "
          "tokens");
    if (options_.gpu.caching == ExpertCaching::kAlways && load.gpu().cached_experts().empty())
      spdlog::warn(
          "--expert-cache always does nothing, since {}",
          hosts.size() > 1 ? "there are several hosts" : "the GPU has all its experts, or no memory left");
  }

  const ModelOptions& options_;
  uint64_t least_context_;
  std::string why_no_streaming_;
};

/// An option that is about the CPUs' share of the layers, and so declines a card that nobody asked for.
const char* option_for_cpus(const ModelOptions& options, const engine::Hardware& hardware) {
  if (options.attention != AttentionSplit::kAuto) return "--attention";
  if (!options.kernels.empty()) return "--kernels";
  if (hardware.hosts.size() == 1) return nullptr;
  if (options.split_mode == SplitMode::kLayer) return "--split-mode layer";
  return options.link ? "an emulated link" : nullptr;
}

}  // namespace

std::vector<std::string> describe_cards(const control::Load& load, const engine::GpuNeeds& needs) {
  std::vector<std::string> lines;
  for (const control::GpuLoad::Card& card : load.gpu().cards()) {
    const engine::CardNeeds& own = needs.cards[lines.size()];
    const auto expert_layers = std::ranges::count_if(
        load.gpu().card_of_experts(), [&](const auto& entry) { return entry.second == lines.size(); });
    const std::string cache = own.cached_experts == 0
                                  ? ""
                                  : fmt::format(", with a cache for {} of the {} other experts",
                                                own.cached_experts, own.cacheable_experts);
    lines.push_back(fmt::format("CUDA{}, {}: {}{} of {} layers and the experts of {}, in {} of {}{}",
                                card.number(), card.name(), own.has_output ? "the output, " : "",
                                own.layers.size(), needs.model_layers, expert_layers,
                                format_bytes(own.bytes()), format_bytes(card.room_bytes()), cache));
  }
  return lines;
}

void add_gpu(const engine::ModelFiles& files, const ModelOptions& options, const engine::Hardware& hardware,
             control::Load& load, const DescribedCards& described) {
  const GpuOptions& asked = options.gpu;
  const ExpertPlaces places(files, load, asked);
  if (asked.cards && asked.cards->empty()) return;
  if (asked.layers == 0) {
    if (asked != GpuOptions{.layers = 0}) spdlog::warn("options for the GPU do nothing with -ngl 0");
    return;
  }
  const bool is_unasked = asked == GpuOptions{} && (!described || described->empty());
  control::Load wanted = load;
  // A GPU's buffers take memory whether they are used or not.
  wanted.set_max_step_tokens(
      static_cast<uint32_t>(std::min<size_t>({options.step_tokens != 0 ? options.step_tokens : kGpuStepTokens,
                                              options.batch_tokens, load.context()})));
  control::GpuLoad& gpu = *wanted.mutable_gpu();
  if (asked.streaming == Streaming::kAlways) gpu.set_streaming(control::GpuLoad::ALWAYS);
  if (asked.streaming == Streaming::kNever) gpu.set_streaming(control::GpuLoad::NEVER);
  try {
    CardBudget budget{files, hardware.hosts, find_card_rooms(options, described), wanted};
    if (const char* option = option_for_cpus(options, hardware); option != nullptr && is_unasked)
      return spdlog::info("the GPU stays idle with {}; to use it, add -ngl all", option);
    load = CardFitter(std::move(budget), options).fit(places, hardware);
  } catch (const backend::NoCard& error) {
    if (!is_unasked) spdlog::warn("running on the CPUs alone: {}", error.what());
  } catch (const backend::Unusable& error) {
    spdlog::warn("running on the CPUs alone: {}", error.what());
  }
}

}  // namespace numoe::coordinator
