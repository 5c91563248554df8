#include "coordinator/sampler.h"

#include <algorithm>
#include <utility>

#include "kernels/scalar_math.h"

namespace numoe::coordinator {

using kernels::exponential;

namespace {

constexpr size_t kBlockLogits = 64;

/// With no early exit, so that it is vectorised.
bool any_above(std::span<const float> logits, float bar) {
  int found = 0;
  for (const float logit : logits) found |= logit > bar ? -1 : 0;
  return found != 0;
}

}  // namespace

Sampler::Sampler(const SamplingOptions& options, size_t vocabulary_size)
    : options_(options), random_(options.seed), occurrences_(vocabulary_size) {
  candidates_.reserve(vocabulary_size);
}

Token Sampler::sample(std::span<float> logits, std::span<const Token> history) {
  penalize(logits, history);
  return sample_again(logits);
}

Token Sampler::sample_again(std::span<const float> logits) {
  if (options_.temperature == 0) {
    keep_top_k(logits, 1);
    return candidates_.front().token;
  }
  keep_top_k(logits, options_.top_k == 0 ? logits.size() : std::min(options_.top_k, logits.size()));
  keep_top_p_and_min_p();
  return draw();
}

void Sampler::penalize(std::span<float> logits, std::span<const Token> history) {
  if (options_.penalty_window >= 0)
    history = history.last(std::min(history.size(), static_cast<size_t>(options_.penalty_window)));
  for (const Token token : history) ++occurrences_[token];
  for (const Token token : history) {
    const auto count = static_cast<float>(std::exchange(occurrences_[token], 0));
    if (count == 0) continue;
    float& logit = logits[token];
    logit = logit > 0 ? logit / options_.repeat_penalty : logit * options_.repeat_penalty;
    logit -= count * options_.frequency_penalty + options_.presence_penalty;
  }
}

void Sampler::keep_top_k(std::span<const float> logits, size_t count) {
  candidates_.clear();
  Token token = 0;
  for (; token < count; ++token) candidates_.push_back({logits[token], token});
  if (count == logits.size()) return;
  // The heap's top is the worst candidate, which most of a large vocabulary fails to beat.
  std::make_heap(candidates_.begin(), candidates_.end());
  while (token < logits.size()) {
    const std::span<const float> block = logits.subspan(token, std::min(kBlockLogits, logits.size() - token));
    if (!any_above(block, candidates_.front().logit)) {
      token += static_cast<Token>(block.size());
      continue;
    }
    for (const float logit : block) {
      if (logit > candidates_.front().logit) {
        std::pop_heap(candidates_.begin(), candidates_.end());
        candidates_.back() = {logit, token};
        std::push_heap(candidates_.begin(), candidates_.end());
      }
      ++token;
    }
  }
}

void Sampler::keep_top_p_and_min_p() {
  const float best = std::min_element(candidates_.begin(), candidates_.end())->logit;
  const auto weight = [&](const Candidate& candidate) { return exponential(candidate.logit - best); };
  double total = 0;
  for (const Candidate& candidate : candidates_) total += weight(candidate);
  // Both filters keep a run of the likeliest, so the one that needs no sorting can go first.
  std::erase_if(candidates_, [&](const Candidate& candidate) { return weight(candidate) < options_.min_p; });
  std::sort(candidates_.begin(), candidates_.end());
  if (options_.top_p >= 1) return;
  size_t kept = 1;
  for (double sum = weight(candidates_.front()); kept < candidates_.size() && sum < options_.top_p * total;
       ++kept) {
    sum += weight(candidates_[kept]);
  }
  candidates_.resize(kept);
}

Token Sampler::draw() {
  const float best = candidates_.front().logit;
  const auto weight = [&](const Candidate& candidate) {
    return exponential((candidate.logit - best) / options_.temperature);
  };
  double total = 0;
  for (const Candidate& candidate : candidates_) total += weight(candidate);
  // The standard's distributions differ between libraries, and a seed must give the same text everywhere.
  double remaining = total * static_cast<double>(random_() >> 11) * 0x1p-53;
  for (const Candidate& candidate : candidates_) {
    remaining -= weight(candidate);
    if (remaining < 0) return candidate.token;
  }
  return candidates_.front().token;
}

}  // namespace numoe::coordinator
