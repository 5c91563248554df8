#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backend/routing.h"

namespace numoe::engine {

/// Which of a layer's experts deserve the slots of a cache. An expert's *heat* counts its choices, each of
/// which fades with every later token. docs/performance.md compares this with other policies.
class CachePolicy {
 public:
  struct Tuning {
    double half_life = 24;  ///< In tokens.
    /// By how much heat a newcomer must beat the coldest. Above 1, a single miss is never enough.
    float margin = 1.5F;
    double choices_of_upload = 32;  ///< The ration, since an upload costs more than a miss.
  };

  /// The first experts start with the slots.
  CachePolicy(size_t experts, size_t slots, Tuning tuning);

  /// A step's, with `active` for each token.
  void note(std::span<const backend::ExpertChoice> choices, size_t active);
  /// The next expert to upload, if any is worth it. It has its slot from now on, and that slot's last has
  /// none.
  [[nodiscard]] std::optional<size_t> admit();

  [[nodiscard]] std::optional<size_t> slot_of(size_t expert) const {
    return slots_[expert] != kNoSlot ? std::optional<size_t>(slots_[expert]) : std::nullopt;
  }

 private:
  static constexpr uint32_t kNoSlot = UINT32_MAX;

  Tuning tuning_;
  float fading_;
  size_t slot_count_;
  double credit_ = 0;  ///< The uploads that the ration still allows.
  // By expert.
  std::vector<float> heat_;
  std::vector<uint32_t> slots_;
};

}  // namespace numoe::engine
