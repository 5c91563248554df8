// On a simulated clock, against the best fixed length by the textbook formula.

#include "coordinator/speculation/autotuner.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace numoe::coordinator {
namespace {

constexpr size_t kLongestDraft = 16;

/// Costs count plain steps.
struct World {
  double acceptance;
  double token_cost;
  double guess_cost;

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
  /// The tokens for each plain step's time.
  double speed_in(const World& world, size_t tokens) {
    double cost = 0;
    size_t written = 0;
    while (written < tokens) {
      const auto [guesses, checked] = draft(world, tokens - written);
      size_t right = 0;
      for (; right < guesses; ++right) {
        const bool is_right = std::bernoulli_distribution(world.acceptance)(random_);
        tuner_.note_guess(0.5F, is_right);
        if (!is_right) break;
      }
      const double step = 1 + world.token_cost * static_cast<double>(checked);
      tuner_.end_round(1 + checked, measured(step), 1 + std::min(right, checked));
      written += 1 + std::min(right, checked);
      cost += step + world.guess_cost * static_cast<double>(guesses);
    }
    return static_cast<double>(written) / cost;
  }

 private:
  /// The guesses, and those that are to be checked.
  std::pair<size_t, size_t> draft(const World& world, size_t tokens_left) {
    tuner_.begin_round(1);
    if (!tuner_.should_begin({0, tokens_left})) return {0, 0};
    double chance = 1;
    for (size_t guesses = 1;; ++guesses) {
      tuner_.note_guessing(0, measured(world.guess_cost));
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
};

TEST(Autotuner, NeverLosesThreePercentAndComesNearTheBestLength) {
  for (const double acceptance : {0.0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97}) {
    for (const double token_cost : {0.03, 0.2, 0.46, 0.9}) {
      for (const double guess_cost : {0.0001, 0.04, 0.2, 1.0}) {
        const World world{acceptance, token_cost, guess_cost};
        const double speed = Simulation().speed_in(world, 4000);
        SCOPED_TRACE(testing::Message() << acceptance << ' ' << token_cost << ' ' << guess_cost);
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

TEST(Autotuner, LeavesABacklogThatTheAnswerCannotRepay) {
  Autotuner tuner;
  for (int round = 0; round < 20; ++round) {
    ASSERT_TRUE(tuner.should_begin({0, 1000}));
    tuner.note_guessing(0, 0.1);
    tuner.note_guess(0.5F, true);
    tuner.end_round(1, 1, 1);
  }
  tuner.note_guessing(100, 1.1);
  EXPECT_TRUE(tuner.should_begin({2000, 1000}));
  EXPECT_FALSE(tuner.should_begin({2000, 10}));
}

}  // namespace
}  // namespace numoe::coordinator
