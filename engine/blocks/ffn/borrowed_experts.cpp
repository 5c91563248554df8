#include "engine/blocks/ffn/borrowed_experts.h"

#include "base/stopwatch.h"

namespace numoe::engine {

BorrowedExperts::BorrowedExperts(const Weights& weights, const MoeConfig& config, RoutedExperts& on_host)
    : on_host_(on_host),
      device_(weights.accelerator()),
      source_(weights, config, on_host),
      rows_(weights, config),
      tokens_for_cpus_(config.experts) {
  if (weights.cached_experts() != 0 && weights.rank() == 0) cache_.emplace(weights, config, source_);
  if (weights.may_stream_experts()) stream_.emplace(weights, source_);
  hits_.reserve(weights.cached_experts());
  streamed_.reserve(config.experts);
}

void BorrowedExperts::take_aside(const Pass& pass, std::span<backend::ExpertChoice> choices) {
  if (!pass.is_lead) return;
  if (cache_) cache_->note(pass, choices);
  std::ranges::fill(tokens_for_cpus_, 0);
  size_t most_tokens = 0;
  for (const backend::ExpertChoice& choice : choices) {
    if (!is_cached(choice.expert)) most_tokens = std::max(most_tokens, ++tokens_for_cpus_[choice.expert]);
  }
  may_stream_ = stream_ && source_.is_pinned() && most_tokens >= backend::StreamBalance::kLeastTokens;
  if (may_stream_) stream_->choose(tokens_for_cpus_);
  for (backend::ExpertChoice& choice : choices) {
    if (tokens_for_cpus_[choice.expert] == 0) choice.expert += static_cast<uint32_t>(source_.count());
  }
}

const Activations& BorrowedExperts::apply(const Pass& pass, Choices choices, Rows input, Rows host_input) {
  const bool has_any_aside =
      std::ranges::max(choices, {}, &backend::ExpertChoice::expert).expert >= source_.count();
  if (has_any_aside) {
    on_host_.sort(choices);
    compute_aside(pass, input);
  }
  const Stopwatch clock;
  const Activations* result = &sum_;
  if (has_any_aside)
    on_host_.apply_unsummed(pass, host_input);
  else
    result = &on_host_.apply(pass, choices, host_input, {});
  if (may_stream_) stream_->learn(clock.seconds());
  sum_.resize(input.count);
  if (has_any_aside && pass.is_lead)
    on_host_.add_up(*device_, choices, {}, rows_, {0, input.count}, {0, input.width});
  return *result;
}

void BorrowedExperts::compute_aside(const Pass& pass, Rows input) {
  // Without a relay, the others have no part in it. With one, there is no cache that they would have to know.
  if (!pass.is_lead && !source_.relays()) return;
  hits_.clear();
  streamed_.clear();
  for (size_t number = 0; number < source_.count(); ++number) {
    if (on_host_.places_aside(number).empty()) continue;
    if (is_cached(number))
      hits_.emplace_back(number, cache_->at(number));
    else
      streamed_.push_back(number);
  }
  if (!hits_.empty()) compute(hits_, input);
  if (stream_) stream_->send(pass, streamed_, [&](ExpertStream::Batch batch) { compute(batch, input); });
}

void BorrowedExperts::compute(ExpertStream::Batch experts, Rows input) const {
  for (const auto& [number, expert] : experts)
    device_->add(on_host_.hidden_product(expert, input, rows_, on_host_.places_aside(number)));
  device_->multiply();
  for (const auto& [number, expert] : experts) {
    const Range places = on_host_.places_aside(number);
    device_->add({&expert.down, rows_.hidden.slice(places), rows_.outputs.slice(places)});
  }
  device_->multiply();
}

}  // namespace numoe::engine
