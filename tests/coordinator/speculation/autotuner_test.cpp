// On a simulated clock, against the best fixed length by the textbook formula.

#include "coordinator/speculation/autotuner.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <utility>

namespace numoe::coordinator {
namespace {

constexpr size_t kLongestDraft = 16;
constexpr double kPromptTokenCost = 0.15;

/// Costs count plain steps.
struct World {
  double acceptance;
  double token_cost;
  double guess_cost;
  double backlog_cost = 0;  ///< For each token.

  [[nodiscard]] double speed_with(size_t length) const {
    const auto count = static_cast<double>(length);
    return (1 - std::pow(acceptance, count + 1)) / (1 - acceptance) / (1 + count * (token_cost + guess_cost));
  }

  [[nodiscard]] double best_speed() const {
    double best = 0;
    for (size_t length = 0; length <= kLongestDraft; ++length) best = std::max(best, speed_with(length));
    return best;
  }
};

class Simulation {
 public:
  /// Starts an answer to a prompt that the drafter has not read.
  void ask(size_t prompt_tokens) {
    if (answer_tokens_ != 0) tuner_.note_answer(std::exchange(answer_tokens_, 0));
    tuner_.note_prompt_step(measured(kPromptTokenCost * static_cast<double>(prompt_tokens)));
    backlog_ = prompt_tokens;
  }

  /// The tokens for each plain step's time.
  double speed_in(const World& world, size_t tokens) {
    double cost = 0;
    size_t written = 0;
    while (written < tokens) {
      const auto [guesses, checked] = draft(world);
      if (guesses != 0)
        cost += world.backlog_cost * static_cast<double>(std::exchange(backlog_, 0));
      else
        ++backlog_;
      size_t right = 0;
      for (; right < guesses; ++right) {
        const bool is_right = std::bernoulli_distribution(world.acceptance)(random_);
        tuner_.note_guess(0.5F, is_right);
        if (!is_right) break;
      }
      const double step = 1 + world.token_cost * static_cast<double>(checked);
      tuner_.end_round(1 + checked, measured(step), 1 + std::min(right, checked));
      written += 1 + std::min(right, checked);
      answer_tokens_ += 1 + std::min(right, checked);
      cost += step + world.guess_cost * static_cast<double>(guesses);
    }
    return static_cast<double>(written) / cost;
  }

 private:
  /// The guesses, and those that are to be checked.
  std::pair<size_t, size_t> draft(const World& world) {
    tuner_.begin_round(1);
    if (!tuner_.should_begin({backlog_, SIZE_MAX, answer_tokens_})) return {0, 0};
    double chance = 1;
    for (size_t guesses = 1;; ++guesses) {
      const size_t backlog = guesses == 1 ? backlog_ : 0;
      tuner_.note_guessing(backlog,
                           measured(world.guess_cost + world.backlog_cost * static_cast<double>(backlog)));
      chance *= tuner_.chance_alone(0.5F);
      if (!tuner_.should_check(chance)) return {guesses, guesses - 1};
      if (guesses == kLongestDraft || !tuner_.should_go_on({&chance, 1})) return {guesses, guesses};
    }
  }

  /// The machine drifts, and now and then holds a step up.
  double measured(double cost) {
    const double drift = 1 + 0.25 * std::sin(static_cast<double>(++readings_) / 300);
    const double hiccup = std::bernoulli_distribution(0.03)(random_) ? 4 : 1;
    return 0.1 * cost * drift * hiccup * std::uniform_real_distribution(0.95, 1.05)(random_);
  }

  Autotuner tuner_;
  std::mt19937 random_{1};
  size_t readings_ = 0;
  size_t backlog_ = 0;
  size_t answer_tokens_ = 0;
};

TEST(Autotuner, NeverLosesThreePercentAndComesNearTheBestLength) {
  for (const double acceptance : {0.0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97}) {
    for (const double token_cost : {0.03, 0.2, 0.46, 0.9}) {
      for (const double guess_cost : {0.0001, 0.04, 0.2, 1.0}) {
        const World world{acceptance, token_cost, guess_cost};
        const double speed = Simulation().speed_in(world, 4000);
        SCOPED_TRACE(::testing::Message() << acceptance << ' ' << token_cost << ' ' << guess_cost);
        EXPECT_GT(speed, 0.97);
        EXPECT_GT(speed, 0.9 * world.best_speed());
      }
    }
  }
}

TEST(Autotuner, FollowsAChangeOfText) {
  const World predictable{0.9, 0.46, 0.04};
  Simulation simulation;
  for (int change = 0; change < 2; ++change) {
    EXPECT_GT(simulation.speed_in({0, 0.46, 0.04}, 1000), 0.97);
    EXPECT_GT(simulation.speed_in(predictable, 1000), 0.9 * predictable.best_speed());
  }
}

TEST(Autotuner, ReturnsToADrafterThatHasFallenBehind) {
  for (const double backlog_cost : {0.001, 0.008, 0.03}) {
    SCOPED_TRACE(backlog_cost);
    const World predictable{0.9, 0.1, 0.1, backlog_cost};
    Simulation simulation;
    simulation.ask(100);
    simulation.speed_in(predictable, 300);
    EXPECT_GT(simulation.speed_in({0, 0.1, 0.1, backlog_cost}, 1000), 0.9);
    EXPECT_GT(simulation.speed_in(predictable, 3000), 0.8 * predictable.best_speed());
  }
}

TEST(Autotuner, DoesNotJudgeADrafterByOneAnswer) {
  const World predictable{0.9, 0.1, 0.1, 0.02};
  Simulation simulation;
  simulation.ask(20);
  simulation.speed_in({0, 0.1, 0.1, 0.02}, 8);
  simulation.ask(150);
  EXPECT_GT(simulation.speed_in(predictable, 200), 0.7 * predictable.best_speed());
}

TEST(Autotuner, TriesAgainAfterALongPrompt) {
  const World predictable{0.85, 0.48, 0.04, 0.001};
  Simulation simulation;
  for (int answer = 0; answer < 5; ++answer) {
    simulation.ask(100);
    simulation.speed_in({0, 0.48, 0.04, 0.001}, 200);
  }
  simulation.ask(8000);
  EXPECT_GT(simulation.speed_in(predictable, 1000), 0.9 * predictable.best_speed());
}

TEST(Autotuner, DoesNotReadLongPromptsForShortAnswers) {
  constexpr size_t kPromptTokens = 4000;
  for (const size_t answer_tokens : {5U, 20U, 50U}) {
    Simulation simulation;
    double plain = 0;
    double lost = 0;
    for (int request = 0; request < 100; ++request) {
      simulation.ask(kPromptTokens);
      const auto tokens = static_cast<double>(answer_tokens);
      lost += tokens / simulation.speed_in({0.85, 0.2, 0.1, 0.01}, answer_tokens) - tokens;
      plain += kPromptTokenCost * kPromptTokens + tokens;
    }
    EXPECT_LT(lost / plain, 0.015) << answer_tokens;
  }
}

TEST(Autotuner, LearnsTheCostOfATokenAmongManySequences) {
  constexpr size_t kSequences = 12;
  Autotuner tuner;
  size_t tokens = 0;
  for (int round = 0; round < 1000; ++round) {
    tuner.begin_round(kSequences);
    tokens = kSequences;
    for (size_t sequence = 0; sequence < kSequences; ++sequence) tokens += tuner.should_check(0.5) ? 1 : 0;
    tuner.end_round(tokens, 1 + 0.01 * static_cast<double>(tokens), kSequences);
  }
  EXPECT_EQ(tokens, 2 * kSequences);
}

}  // namespace
}  // namespace numoe::coordinator
