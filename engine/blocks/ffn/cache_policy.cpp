#include "engine/blocks/ffn/cache_policy.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace numoe::engine {

CachePolicy::CachePolicy(size_t experts, size_t slots, Tuning tuning)
    : tuning_(tuning),
      fading_(static_cast<float>(std::exp2(-1 / tuning.half_life))),
      slot_count_(slots),
      heat_(experts),
      slots_(experts, kNoSlot) {
  std::iota(slots_.begin(), slots_.begin() + static_cast<ptrdiff_t>(slots), 0);
}

void CachePolicy::note(std::span<const backend::ExpertChoice> choices, size_t active) {
  // Less counts as nothing, which keeps slow subnormals away.
  constexpr float kLeastHeat = 1e-9F;
  const size_t tokens = choices.size() / active;
  const auto left = static_cast<float>(std::pow(fading_, tokens));
  for (float& heat : heat_) heat = heat < kLeastHeat || left < kLeastHeat ? 0 : heat * left;
  float weight = 1;
  for (size_t token = tokens; token-- > 0 && weight >= kLeastHeat; weight *= fading_) {
    for (const backend::ExpertChoice& choice : choices.subspan(token * active, active))
      heat_[choice.expert] += weight;
  }
  credit_ = std::min(credit_ + static_cast<double>(choices.size()) / tuning_.choices_of_upload,
                     static_cast<double>(slot_count_));
}

std::optional<size_t> CachePolicy::admit() {
  if (credit_ < 1) return std::nullopt;
  std::optional<size_t> hottest;
  std::optional<size_t> coldest;
  for (size_t expert = 0; expert < heat_.size(); ++expert) {
    if (slots_[expert] == kNoSlot && (!hottest || heat_[expert] > heat_[*hottest])) hottest = expert;
    if (slots_[expert] != kNoSlot && (!coldest || heat_[expert] < heat_[*coldest])) coldest = expert;
  }
  if (!hottest || !coldest || heat_[*hottest] <= heat_[*coldest] + tuning_.margin) return std::nullopt;
  slots_[*hottest] = std::exchange(slots_[*coldest], kNoSlot);
  --credit_;
  return hottest;
}

}  // namespace numoe::engine
