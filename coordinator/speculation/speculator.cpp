#include "coordinator/speculation/speculator.h"

#include "base/stopwatch.h"
#include "coordinator/speculation/ngram_drafter.h"
#include "engine/sharding/plan.h"

namespace numoe::coordinator {

Speculator::Speculator(engine::Rank& ranks, const control::Load& load, const SpeculationOptions& options,
                       size_t vocabulary_size)
    : load_(load), options_(options), attempts_(load.max_sequences()) {
  if (load.drafter() == control::NO_DRAFTER)
    drafter_ = std::make_unique<NgramDrafter>(load.max_sequences());
  else
    drafter_ = std::make_unique<NetworkDrafter>(ranks, load, vocabulary_size, options.on_logits);
}

void Speculator::request(size_t sequence, std::span<const Token> text, size_t written, size_t tokens_left) {
  ++requests_;
  if (most_draft_tokens(options_) == 0 || tokens_left < 2) return;
  Attempt& attempt = attempts_[sequence];
  attempt.draft.sequence = sequence;
  attempt.draft.text = text;
  attempt.written = written;
  attempt.tokens_left = tokens_left;
  attempt.chance = 1;
  open_.push_back(&attempt.draft);
}

void Speculator::draft(size_t room) {
  step_tokens_ = requests_;
  most_step_tokens_ =
      std::min<size_t>({requests_ + room, load_.max_step_tokens(), engine::step_outputs(load_)});
  tuner_.begin_round(requests_);
  const auto can_grow = [&] { return !open_.empty() && step_tokens_ < most_step_tokens_; };
  size_t waiting_tokens = backlog();
  const bool is_declined = can_grow() && !should_begin();
  for (const Draft* draft : open_) attempts_[draft->sequence].is_declined = is_declined;
  for (bool goes_on = can_grow() && !is_declined; goes_on; goes_on = can_grow() && should_go_on()) {
    const Stopwatch clock;
    drafter_->extend(open_);
    tuner_.note_guessing(std::exchange(waiting_tokens, 0), clock.seconds());
    std::erase_if(open_, [&](const Draft* draft) {
      Attempt& attempt = attempts_[draft->sequence];
      return !check_latest_guess(attempt) ||
             attempt.checked.size() == std::min(most_draft_tokens(options_), attempt.tokens_left - 1);
    });
  }
  open_.clear();
}

size_t Speculator::backlog() const {
  size_t tokens = 0;
  for (const Draft* draft : open_) tokens += std::max<size_t>(drafter_->backlog(*draft), 1) - 1;
  return tokens;
}

bool Speculator::should_begin() {
  Autotuner::Outlook outlook{backlog(), 0, 0};
  for (const Draft* draft : open_) {
    outlook.tokens_left = std::max(outlook.tokens_left, attempts_[draft->sequence].tokens_left);
    outlook.written = std::max(outlook.written, attempts_[draft->sequence].written);
  }
  return !options_.autotunes || tuner_.should_begin(outlook);
}

bool Speculator::should_go_on() {
  chances_.clear();
  for (const Draft* draft : open_) chances_.push_back(attempts_[draft->sequence].chance);
  return !options_.autotunes || tuner_.should_go_on(chances_);
}

bool Speculator::check_latest_guess(Attempt& attempt) {
  if (attempt.draft.guesses.size() == attempt.checked.size() || step_tokens_ == most_step_tokens_)
    return false;
  const Guess& guess = attempt.draft.guesses.back();
  attempt.chance *= tuner_.chance_alone(guess.confidence);
  if (guess.confidence < options_.least_confidence) return false;
  if (options_.autotunes && !tuner_.should_check(attempt.chance)) {
    attempt.is_declined = attempt.checked.empty();
    return false;
  }
  attempt.checked.push_back(guess.token);
  ++step_tokens_;
  return true;
}

size_t Speculator::verify(size_t sequence, FunctionRef<std::optional<Token>(size_t row)> choose) {
  Attempt& attempt = attempts_[sequence];
  const std::vector<Guess>& guesses = attempt.draft.guesses;
  size_t row = 0;
  for (;; ++row) {
    const std::optional<Token> token = choose(row);
    if (!token || row == guesses.size()) break;
    tuner_.note_guess(guesses[row].confidence, *token == guesses[row].token);
    if (*token != guesses[row].token || row == attempt.checked.size()) break;
  }
  written_ += row + 1;
  attempt.draft.guesses.clear();
  attempt.checked.clear();
  attempt.is_declined = false;
  return row;
}

void Speculator::end_round(double step_seconds) {
  if (requests_ != 0)
    tuner_.end_round(step_tokens_, step_seconds, written_);
  else
    tuner_.note_prompt_step(step_seconds);
  requests_ = written_ = 0;
}

}  // namespace numoe::coordinator
