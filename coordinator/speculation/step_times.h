#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

namespace numoe::coordinator {

/// The median of the latest values, which a step that was held up does not move.
template <size_t Count>
class RecentMedian {
 public:
  void add(double value) {
    values_[added_++ % Count] = value;
    std::array<double, Count> sorted = values_;
    const auto count = static_cast<ptrdiff_t>(std::min(added_, Count));
    const auto middle = sorted.begin() + (count - 1) / 2;
    std::nth_element(sorted.begin(), middle, sorted.begin() + count);
    median_ = *middle;
  }

  /// 0 before any value.
  [[nodiscard]] double get() const { return median_; }

 private:
  std::array<double, Count> values_{};
  size_t added_ = 0;
  double median_ = 0;
};

/// What steps have lately taken. Costs count steps of one token, so they hold while the machine's pace
/// drifts.
class StepTimes {
 public:
  StepTimes();

  void note_step(size_t tokens, double seconds);
  /// Of one guess for each sequence, after a `backlog` of tokens beyond the one that each has anyway.
  void note_guessing(size_t backlog, double seconds);

  /// Of each token in a step but the first.
  [[nodiscard]] double token_cost() const { return token_cost_.get(); }
  [[nodiscard]] double step_cost(size_t tokens) const {
    return 1 + token_cost() * static_cast<double>(tokens - 1);
  }
  /// Of a further guess for each sequence.
  [[nodiscard]] double guess_cost() const { return cost_of(guess_seconds_.get()); }
  [[nodiscard]] double backlog_cost(size_t tokens) const {
    return cost_of(backlog_seconds_.get() * static_cast<double>(tokens));
  }
  [[nodiscard]] double cost_of(double seconds) const { return pace_.get() != 0 ? seconds / pace_.get() : 0; }

 private:
  RecentMedian<5> pace_;
  RecentMedian<15> token_cost_;
  RecentMedian<7> guess_seconds_;
  RecentMedian<3> backlog_seconds_;  ///< For each token.
  size_t last_tokens_ = 0;
  double last_seconds_ = 0;
};

}  // namespace numoe::coordinator
