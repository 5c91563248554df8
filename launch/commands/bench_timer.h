#pragma once

#include <cmath>
#include <map>
#include <random>

#include "base/stopwatch.h"
#include "base/units.h"
#include "coordinator/sequence.h"
#include "launch/commands/bench_report.h"
#include "launch/experiments/record.h"

namespace numoe::launch {

/// Runs tests on the loaded model.
class BenchTimer {
 public:
  using Token = coordinator::Token;

  BenchTimer(engine::Rank& ranks, const control::Load& load, size_t vocabulary_size)
      : ranks_(ranks), vocabulary_size_(vocabulary_size) {
    for (uint32_t index = 0; index < load.max_sequences(); ++index)
      sequences_.emplace_back(ranks, load, index);
  }

  /// Gives the sequences the tokens that come before a test, unless they have them.
  void fill_to_depth(const BenchTest& test) {
    if (checkpoints_.size() == test.sequences && checkpoints_[0].extent.length() == test.depth) return;
    checkpoints_.clear();
    for (coordinator::Sequence& sequence : sequences_) sequence.clear();
    for (size_t index = 0; index < test.sequences; ++index) {
      if (test.depth != 0) sequences_[index].append(random_tokens(test.depth));
      checkpoints_.push_back(sequences_[index].checkpoint());
    }
  }

  BenchResult measure(const BenchTest& test, size_t repetitions) {
    fill_to_depth(test);
    BenchResult result;
    std::map<uint32_t, double> bandwidths{{1, 0}, {2, 0}, {4, 0}, {8, 0}};
    for (size_t repetition = 0; repetition < repetitions; ++repetition) {
      for (size_t index = 0; index < test.sequences; ++index) sequences_[index].restore(checkpoints_[index]);
      const control::Measurement before = measure_all();
      result.seconds.push_back(time(test));
      const control::Measurement after = measure_all();
      result.weight_bytes += after.weight_bytes_read() - before.weight_bytes_read();
      result.joules += after.joules() - before.joules();
      // Bandwidth drifts on a shared machine, so it is measured beside every run.
      for (auto& [streams, sum] : bandwidths) {
        for (const control::Measurement& rank : ranks_.measure(streams)) sum += rank.bytes_per_second();
      }
    }
    for (const auto& [streams, sum] : bandwidths)
      result.bandwidth = std::max(result.bandwidth, sum / static_cast<double>(repetitions));
    return result;
  }

 private:
  control::Measurement measure_all() {
    control::Measurement total;
    for (const control::Measurement& rank : ranks_.measure()) {
      total.set_weight_bytes_read(total.weight_bytes_read() + rank.weight_bytes_read());
      total.set_joules(rank.joules() < 0 ? NAN : total.joules() + rank.joules());
    }
    return total;
  }

  // Random, since one token repeated would keep its experts in cache.
  std::vector<Token> random_tokens(size_t count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % vocabulary_size_);
    return tokens;
  }

  double time(const BenchTest& test) {
    const std::vector<Token> all_tokens = random_tokens(test.tokens());
    std::span<const Token> tokens = all_tokens;
    const std::span<coordinator::Sequence> sequences = std::span(sequences_).first(test.sequences);
    const Stopwatch clock;
    for (size_t index = 0; test.prompt_tokens != 0 && index < sequences.size();
         ++index, tokens = tokens.subspan(test.prompt_tokens))
      sequences[index].append(tokens.first(test.prompt_tokens));
    while (!tokens.empty()) {
      const size_t count = std::min(tokens.size(), test.step_tokens());
      coordinator::Sequence::append_together(sequences, tokens.first(count));
      tokens = tokens.subspan(count);
    }
    return clock.seconds();
  }

  engine::Rank& ranks_;
  size_t vocabulary_size_;
  std::vector<coordinator::Sequence> sequences_;
  std::vector<engine::Snapshot> checkpoints_;
  std::mt19937 random_;
};

}  // namespace numoe::launch
