#include "coordinator/scheduling/generator.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "coordinator/scheduling/logprobs.h"
#include "coordinator/tokenizer/unicode.h"

namespace numoe::coordinator {

Generator::Generator(const Task& task, size_t copy, const TokenTexts& texts, TokenSpelling spelling,
                     size_t context)
    : task_(task),
      texts_(texts),
      spelling_(std::move(spelling)),
      // The last token is never evaluated, so it needs no room.
      most_tokens_(std::min(task.most_tokens, context + 1 - task.prompt.size())),
      seed_(task.sampling.seed + copy),
      is_past_reasoning_(!task.reasoning_budget) {
  if (task.grammar) constraint_.emplace(task.grammar, texts, task.begun_text);
  follow_reasoning(0);
}

const Piece& Generator::write(std::span<float> logits) {
  if (tokens_.empty()) tokens_ = task_.prompt;
  if (task_.alternatives) raw_logits_.assign(logits.begin(), logits.end());
  const Token token = choose(logits);
  tokens_.push_back(token);
  if (constraint_) constraint_->accept(token);
  if (written() == most_tokens_) ending_ = Ending::kLimit;
  if (std::ranges::count(texts_.stop_tokens(), token) != 0) ending_ = Ending::kStopToken;

  const size_t old_bytes = text_.size();
  append_characters(unfinished_character_ += texts_[token], ending_.has_value(), text_);
  follow_reasoning(text_.size() - old_bytes);
  if (ending_ == Ending::kStopToken && task_.check_text) task_.check_text(text_);
  piece_.chosen = {token};
  piece_.text = release_text();
  if (!task_.alternatives) return piece_;
  const LogSoftmax softmax(raw_logits_);
  piece_.chosen = softmax.of(token);
  piece_.likeliest.resize(std::min(*task_.alternatives, logits.size()));
  softmax.find_likeliest(piece_.likeliest);
  return piece_;
}

Token Generator::choose(std::span<float> logits) {
  if (!forced_.empty()) return std::exchange(forced_, forced_.subspan(1)).front();
  for (const auto& [token, bias] : task_.biases) logits[token] += bias;
  // First, so that top-k and the other filters count only the tokens that fit.
  if (constraint_) constraint_->mask(logits);
  require_choice(logits);
  if (!sampler_) {
    SamplingOptions sampling = task_.sampling;
    sampling.seed = seed_;
    sampler_ = std::make_unique<Sampler>(std::move(sampling), logits.size(), spelling_);
  }
  return sampler_->sample(logits, tokens_);
}

void Generator::follow_reasoning(size_t new_bytes) {
  if (!task_.reasoning_budget || !forced_.empty()) return;
  const ReasoningBudget& budget = *task_.reasoning_budget;
  const auto has_just_written = [&](const std::string& marker) {
    const size_t searched = text_.size() - std::min(text_.size(), new_bytes + marker.size() - 1);
    return text_.find(marker, searched) != std::string::npos;
  };
  if (is_past_reasoning_) {
    if (budget.reopen.empty() || !has_just_written(budget.reopen)) return;
    has_reasoned_again_ = true;
    reasoning_start_ = reasoning_start_.value_or(written());
  }
  if (!reasoning_start_) {
    const std::string_view start =
        std::string_view(text_).substr(std::min(text_.find_first_not_of(" \n"), text_.size()));
    is_past_reasoning_ = !start.starts_with(budget.open) && !budget.open.starts_with(start);
    if (!start.starts_with(budget.open)) return;
    reasoning_start_ = written();
  }
  is_past_reasoning_ = has_just_written(budget.close);
  if (is_past_reasoning_ || written() - *reasoning_start_ < budget.tokens) return;
  if (budget.is_calling && budget.is_calling(text_)) return;
  forced_ = has_reasoned_again_ ? budget.last_closing : budget.closing;
  is_past_reasoning_ = true;
}

std::string_view Generator::release_text() {
  const std::string_view held = std::string_view(text_).substr(released_bytes_);
  size_t length = held.size();
  for (const std::string& stop : task_.stop_texts) {
    if (const size_t found = held.find(stop); found < length) {
      length = found;
      ending_ = Ending::kStopText;
      stop_text_ = stop;
    }
  }
  if (!ending_) {
    for (const std::string& stop : task_.stop_texts)
      length = std::min(length, held.size() - overlap(held, stop));
  }
  released_bytes_ += length;
  return held.substr(0, length);
}

}  // namespace numoe::coordinator
