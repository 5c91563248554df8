#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

namespace numoe::coordinator {

/// How often guesses have lately been right, by the confidence that came with them.
class Acceptance {
 public:
  void note(float confidence, bool was_right) {
    for (Grade& grade : grades_) grade.share *= kRetention;
    Grade& own = grades_[grade_of(confidence)];
    own.share += 1;
    for (Tally* tally : {&own.tally, &all_})
      *tally = {tally->guesses * kRetention + 1, tally->hits * kRetention + (was_right ? 1 : 0)};
  }

  /// For a round without guesses. What was seen long ago must not outweigh the next few.
  void fade() {
    const auto shrink = [](Tally& tally) { tally = {tally.guesses * kRetention, tally.hits * kRetention}; };
    shrink(all_);
    for (Grade& grade : grades_) {
      shrink(grade.tally);
      grade.share *= kRetention;
    }
  }

  [[nodiscard]] double chance(float confidence) const { return chance(grades_[grade_of(confidence)]); }

  /// The mean of `worth(chance)` over guesses like the latest.
  template <typename Worth>
  [[nodiscard]] double expect(const Worth& worth) const {
    double sum = 0;
    for (const Grade& grade : grades_) sum += grade.share * worth(chance(grade));
    return sum / std::max(all_.guesses, 1.0);
  }

 private:
  /// It remembers about 32 guesses.
  static constexpr double kRetention = 31.0 / 32;
  static constexpr std::array kGradeBounds{0.3F, 0.45F, 0.6F, 0.7F, 0.8F, 0.9F, 0.97F};

  struct Tally {
    double guesses = 0;
    double hits = 0;
  };

  struct Grade {
    Tally tally;
    double share = 0;  ///< Of the latest guesses.
  };

  static size_t grade_of(float confidence) {
    return static_cast<size_t>(std::ranges::upper_bound(kGradeBounds, confidence) - kGradeBounds.begin());
  }

  /// A grade starts from what all have shown, and they start from a miss.
  [[nodiscard]] double chance(const Grade& grade) const {
    return (grade.tally.hits + all_.hits / (all_.guesses + 1)) / (grade.tally.guesses + 1);
  }

  std::array<Grade, kGradeBounds.size() + 1> grades_;
  Tally all_;
};

}  // namespace numoe::coordinator
