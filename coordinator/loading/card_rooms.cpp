#include "coordinator/loading/card_rooms.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace numoe::coordinator {
namespace {

/// CUDA loads kernels, and gives them their stacks, only when they first run.
constexpr uint64_t kSpareGpuBytes = 256 * kMiB;

std::vector<uint32_t> choose_card_numbers(const ModelOptions& options, size_t count) {
  std::vector<uint32_t> visible(count);
  std::iota(visible.begin(), visible.end(), 0);
  const std::vector<uint32_t>& numbers = options.gpu.cards ? *options.gpu.cards : visible;
  for (const uint32_t number : numbers) {
    if (number >= visible.size())
      throw Error(
          "--device names CUDA{}, but the last card is CUDA{}; check nvidia-smi and CUDA_VISIBLE_DEVICES",
          number, visible.back());
  }
  const uint32_t main_card = options.gpu.main_card;
  if (options.split_mode == SplitMode::kNone) {
    if (main_card >= numbers.size())
      throw Error("--main-gpu is {}, but the cards are counted from 0 to {}; lower it", main_card,
                  numbers.size() - 1);
    return {numbers[main_card]};
  }
  if (main_card != 0)
    spdlog::warn("--main-gpu does nothing without -sm none; to order the cards, use --device");
  if (numbers.size() > backend::kMostCards)
    throw Error("there are {} cards, and numoe uses up to {}; choose some with --device", numbers.size(),
                backend::kMostCards);
  return numbers;
}

/// A card that is named several times has its memory divided.
CardRoom room_on_card(uint32_t number, const backend::Card& card, size_t sharers, const GpuOptions& options) {
  const uint64_t free_bytes = (card.free_bytes - std::min(card.free_bytes, kSpareGpuBytes)) / sharers;
  const bool is_capped = options.most_mebibytes != 0 && options.most_mebibytes * kMiB < free_bytes;
  return {number, card, is_capped ? options.most_mebibytes * kMiB : free_bytes, is_capped};
}

void require_named_cards(const GpuOptions& options, const std::vector<uint32_t>& numbers) {
  for (const TensorOverride& rule : options.overrides) {
    if (rule.device == TensorPlace::kGpu && std::ranges::count(numbers, rule.card) == 0)
      throw Error("-ot '{}' names a card that is not in use; check --device, -sm and CUDA_VISIBLE_DEVICES",
                  rule.text);
  }
  if (options.proportions.empty()) return;
  if (options.proportions.size() != numbers.size()) {
    throw Error("--gpu-split has {} numbers, but the cards in use are {}; give one for each, or leave it out",
                options.proportions.size(), numbers.size());
  }
  if (std::ranges::max(options.proportions) == 0)
    throw Error("--gpu-split gives no card anything; make a number above 0");
}

}  // namespace

std::string CardRoom::describe() const {
  return is_capped ? fmt::format("--gpu-memory allows {}", format_bytes(bytes))
                   : fmt::format("the {} has {} free", card.name, format_bytes(bytes));
}

std::vector<CardRoom> find_card_rooms(const ModelOptions& options, const DescribedCards& described) {
  if (described && described->empty())
    throw backend::NoCard("the machine has no GPU; describe some with --gpus");
  const std::vector<uint32_t> numbers =
      choose_card_numbers(options, described ? described->size() : backend::count_cards());
  require_named_cards(options.gpu, numbers);
  const std::vector<double>& proportions = options.gpu.proportions;
  std::vector<CardRoom> rooms;
  for (size_t index = 0; index < numbers.size(); ++index) {
    const uint32_t number = numbers[index];
    try {
      rooms.push_back(room_on_card(number, described ? (*described)[number] : backend::find_card(number),
                                   static_cast<size_t>(std::ranges::count(numbers, number)), options.gpu));
      if (!proportions.empty())
        rooms.back().share =
            static_cast<uint64_t>(std::llround(proportions[index] / std::ranges::max(proportions) * 1e6));
    } catch (const backend::Unusable& error) {
      if (rooms.empty() && index + 1 == numbers.size()) throw;
      spdlog::warn("leaving CUDA{} out: {}", number, error.what());
    }
  }
  return rooms;
}

}  // namespace numoe::coordinator
