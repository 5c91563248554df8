#include "coordinator/speculation/autotuner.h"

#include <utility>

namespace numoe::coordinator {
namespace {

/// The shares of the time that trials may take.
constexpr double kGuessingShare = 0.01;
constexpr double kCheckingShare = 0.005;
/// These come first, when nothing is known.
constexpr size_t kFreeTrials = 3;
/// A guess that is less likely would not be worth checking at any price that a trial might find.
constexpr double kLeastTrialChance = 0.15;
/// Estimates are rough, and a tie is not worth a risk.
constexpr double kCostMargin = 1.1;
/// The rounds over which working off a backlog must pay, at most.
constexpr size_t kHorizon = 256;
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

bool Autotuner::should_begin(const Outlook& outlook) {
  const double gain =
      gain_of_guessing(1) * static_cast<double>(sequences_) - kCostMargin * times_.guess_cost();
  const double catching_up = times_.backlog_cost(outlook.backlog);
  const bool is_new = beginnings_++ < kFreeTrials;
  if (is_new || gain * static_cast<double>(std::min(outlook.tokens_left, kHorizon)) > catching_up)
    return true;
  if (guessing_allowance_ < times_.guess_cost() + catching_up) return false;
  guessing_allowance_ = 0;
  return true;
}

bool Autotuner::should_go_on(std::span<const double> chances) const {
  double gain = 0;
  for (const double chance : chances) gain += gain_of_guessing(chance);
  return gain > kCostMargin * times_.guess_cost();
}

bool Autotuner::should_check(double chance) {
  if (gain_of_checking(chance) > 0) return true;
  if (chance < kLeastTrialChance || checking_allowance_ < times_.token_cost()) return false;
  checking_allowance_ = 0;
  return true;
}

void Autotuner::note_guessing(size_t backlog, double seconds) {
  times_.note_guessing(backlog, seconds);
  round_guessing_cost_ += times_.guess_cost();
}

void Autotuner::end_round(size_t tokens, double seconds, size_t written) {
  times_.note_step(tokens, seconds);
  const double cost = times_.step_cost(tokens) + std::exchange(round_guessing_cost_, 0);
  recent_cost_ = recent_cost_ * kRoundRetention + cost;
  recent_tokens_ = recent_tokens_ * kRoundRetention + static_cast<double>(written);
  guessing_allowance_ += kGuessingShare * cost;
  checking_allowance_ += kCheckingShare * cost;
}

}  // namespace numoe::coordinator
