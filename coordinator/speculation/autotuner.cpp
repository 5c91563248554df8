#include "coordinator/speculation/autotuner.h"

#include <utility>

namespace numoe::coordinator {
namespace {

/// The shares of the time that trials may take.
constexpr double kGuessingShare = 0.01;
constexpr double kCatchingUpShare = 0.01;
constexpr double kCheckingShare = 0.005;
/// A backlog may grow faster than its share, so this part of what drafts have saved may go to it too.
constexpr double kReinvestedShare = 0.25;
/// A guess that is less likely would not be worth checking at any price that a trial might find.
constexpr double kLeastTrialChance = 0.15;
/// Estimates are rough, and a tie is not worth a risk.
constexpr double kCostMargin = 1.1;
/// One answer says little about a drafter, so this many begin with trials at any price.
constexpr size_t kAnswersOnTrust = 4;
/// Until one has ended.
constexpr double kUsualAnswerTokens = 256;
constexpr double kRoundRetention = 7.0 / 8;

}  // namespace

double Autotuner::gain_of_checking(double chance) const {
  const double plain = times_.step_cost(sequences_) / static_cast<double>(sequences_);
  const double saving = recent_tokens_ != 0 ? std::min(plain, recent_cost_ / recent_tokens_) : plain;
  return chance * saving - kCostMargin * times_.token_cost();
}

double Autotuner::gain_of_guessing(double chance_before) const {
  return acceptance_.expect(
      [&](double alone) { return std::max(0.0, gain_of_checking(chance_before * alone)); });
}

// An answer that outlasts the usual ones is taken to be half done.
double Autotuner::rounds_to_come(const Outlook& outlook) const {
  const auto written = static_cast<double>(outlook.written);
  const double usual = answer_tokens_.get() != 0 ? answer_tokens_.get() : kUsualAnswerTokens;
  const double tokens =
      std::min(static_cast<double>(outlook.tokens_left), std::max(usual - written, written));
  return tokens / (1 + acceptance_.expect([](double chance) { return chance; }));
}

void Autotuner::begin_round(size_t sequences) {
  sequences_ = sequences;
  // Enough of them to lengthen the step measurably.
  const size_t checks = (sequences + 3) / 4;
  trial_checks_ = checking_allowance_ >= times_.token_cost() * static_cast<double>(checks) ? checks : 0;
}

bool Autotuner::should_begin(const Outlook& outlook) {
  if (free_trials_ != 0) {
    --free_trials_;
    return true;
  }
  const double gain =
      gain_of_guessing(1) * static_cast<double>(sequences_) - kCostMargin * times_.guess_cost();
  const double catching_up = times_.backlog_cost(outlook.backlog);
  if (gain * rounds_to_come(outlook) > catching_up || affords_trial(catching_up)) return true;
  // Evidence that guesses pay is kept for an answer that is long enough to use it.
  if (gain <= 0) acceptance_.fade();
  return false;
}

bool Autotuner::affords_trial(double catching_up) {
  const size_t guesses = catching_up > kTrialsInARow * times_.guess_cost() ? kTrialsInARow : 1;
  if (guessing_allowance_ < times_.guess_cost() * static_cast<double>(guesses) ||
      catching_up_allowance_ < catching_up)
    return false;
  guessing_allowance_ = 0;
  catches_up_for_trial_ = true;
  free_trials_ = guesses - 1;
  return true;
}

bool Autotuner::should_go_on(std::span<const double> chances) const {
  double gain = 0;
  for (const double chance : chances) gain += gain_of_guessing(chance);
  return gain > kCostMargin * times_.guess_cost();
}

bool Autotuner::should_check(double chance) {
  if (gain_of_checking(chance) > 0) return true;
  if (chance < kLeastTrialChance || trial_checks_ == 0) return false;
  --trial_checks_;
  checking_allowance_ = 0;
  return true;
}

void Autotuner::note_guessing(size_t backlog, double seconds) {
  times_.note_guessing(backlog, seconds);
  round_guessing_cost_ += times_.guess_cost();
  if (std::exchange(catches_up_for_trial_, false))
    catching_up_allowance_ -= times_.cost_of(seconds) - times_.guess_cost();
}

void Autotuner::end_round(size_t tokens, double seconds, size_t written) {
  times_.note_step(tokens, seconds);
  const double cost = times_.step_cost(tokens) + std::exchange(round_guessing_cost_, 0);
  recent_cost_ = recent_cost_ * kRoundRetention + cost;
  recent_tokens_ = recent_tokens_ * kRoundRetention + static_cast<double>(written);
  guessing_allowance_ += kGuessingShare * cost;
  checking_allowance_ += kCheckingShare * cost;
  const double plain_cost =
      times_.step_cost(sequences_) * static_cast<double>(written) / static_cast<double>(sequences_);
  const double saved = tokens > sequences_ ? plain_cost - cost : 0;
  catching_up_allowance_ += kCatchingUpShare * cost + kReinvestedShare * saved;
}

void Autotuner::note_prompt_step(double seconds) {
  catching_up_allowance_ += kCatchingUpShare * times_.cost_of(seconds);
}

void Autotuner::note_answer(size_t tokens) {
  answer_tokens_.add(static_cast<double>(tokens));
  // Any that are left over would pay for the next prompt.
  free_trials_ = ++answers_ < kAnswersOnTrust ? kTrialsInARow : 0;
}

}  // namespace numoe::coordinator
