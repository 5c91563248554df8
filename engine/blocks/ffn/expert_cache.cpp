#include "engine/blocks/ffn/expert_cache.h"

namespace numoe::engine {

ExpertCache::ExpertCache(const Weights& weights, const MoeConfig& config, const ExpertSource& source)
    : source_(source),
      device_(weights.accelerator()),
      layer_(weights.layer_index()),
      active_(config.active),
      policy_(config.experts, weights.cached_experts(), {}),
      slots_(weights.workspace().own_array<std::byte>(weights.cached_experts() * source.bytes())),
      is_arriving_(config.experts) {
  pieces_.reserve(weights.cached_experts() * source.most_pieces());
}

void ExpertCache::refresh(const Pass& pass) {
  if (!pieces_.empty()) return;
  while (const std::optional<size_t> number = policy_.admit()) {
    source_.add_pieces(*number, start_of(*number), nullptr, pieces_);
    is_arriving_[*number] = 1;
    if (pass.expert_use != nullptr) pass.expert_use->cache.set_uploads(pass.expert_use->cache.uploads() + 1);
  }
  if (!pieces_.empty()) device_->start_upload(layer_, pieces_);
}

void ExpertCache::note(const Pass& pass, Choices choices) {
  if (!pieces_.empty() && device_->has_arrived(layer_)) {
    pieces_.clear();
    std::ranges::fill(is_arriving_, 0);
  }
  policy_.note(choices, active_);
  // A prompt's step uses nearly all experts, whatever the cache holds.
  if (pass.expert_use == nullptr || pass.batch.tokens.size() > backend::Accelerator::kMostUnsortedTokens)
    return;
  const auto is_hit = [&](const backend::ExpertChoice& choice) { return holds(choice.expert); };
  control::ExpertCacheUse& use = pass.expert_use->cache;
  use.set_choices(use.choices() + choices.size());
  use.set_hits(use.hits() + static_cast<uint64_t>(std::ranges::count_if(choices, is_hit)));
}

}  // namespace numoe::engine
