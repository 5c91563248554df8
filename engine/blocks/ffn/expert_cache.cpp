#include "engine/blocks/ffn/expert_cache.h"

namespace numoe::engine {

ExpertCache::ExpertCache(const Weights& weights, const MoeConfig& config, const ExpertSource& source)
    : source_(source),
      device_(weights.accelerator()),
      layer_(weights.layer_index()),
      active_(config.active),
      policy_(config.experts, weights.cached_experts(), {}),
      slots_(weights.workspace().own_array<std::byte>(weights.cached_experts() * source.bytes())) {
  pieces_.reserve(source.most_pieces());
  weights.expert_directory().when_complete([this] { fill(); });
}

std::span<const RowCopy> ExpertCache::pieces_of(size_t number) {
  pieces_.clear();
  source_.add_pieces(number, start_of(number), nullptr, pieces_);
  return pieces_;
}

void ExpertCache::fill() {
  for (size_t number = 0; number < source_.count() && holds(number); ++number) {
    for (const RowCopy& piece : pieces_of(number)) device_->copy_now(piece);
  }
}

void ExpertCache::refresh(const Pass& pass) {
  if (arriving_ || !source_.is_pinned()) return;
  arriving_ = policy_.admit();
  if (!arriving_) return;
  device_->start_upload(layer_, pieces_of(*arriving_));
  if (pass.expert_use != nullptr) pass.expert_use->cache.set_uploads(pass.expert_use->cache.uploads() + 1);
}

void ExpertCache::note(const Pass& pass, Choices choices) {
  if (arriving_ && device_->has_arrived(layer_)) arriving_.reset();
  policy_.note(choices, active_);
  // Only decode counts, in which all tokens get logits. A prompt uses nearly all experts, whatever is held.
  if (pass.expert_use == nullptr || pass.batch.outputs.size() != pass.batch.tokens.size()) return;
  const auto is_hit = [&](const backend::ExpertChoice& choice) { return holds(choice.expert); };
  control::ExpertCacheUse& use = pass.expert_use->cache;
  use.set_choices(use.choices() + choices.size());
  use.set_hits(use.hits() + static_cast<uint64_t>(std::ranges::count_if(choices, is_hit)));
}

}  // namespace numoe::engine
