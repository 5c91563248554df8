#pragma once

// Timed tests, and their results under the names that llama-bench uses.

#include "coordinator/runtime/model_state.h"
#include "tools/experiments/report.h"

namespace numoe::tools {

struct BenchTest {
  size_t prompt_tokens;
  size_t generated_tokens;  ///< By each sequence.
  size_t depth = 0;         ///< The tokens that each sequence has before the timing starts.
  size_t sequences = 1;
  size_t verified_tokens = 1;  ///< Of each sequence, in a step of decoding.

  [[nodiscard]] size_t step_tokens() const { return sequences * verified_tokens; }
  [[nodiscard]] size_t tokens() const { return (prompt_tokens + generated_tokens) * sequences; }
  [[nodiscard]] size_t context() const { return depth * sequences + tokens(); }
};

/// Above this share of CPU time lost to others, a comparison may come out the wrong way round.
inline constexpr double kMostHarmlessLoss = 0.05;

struct BenchResult {
  /// In all repetitions.
  struct OfRank {
    double exchange_seconds = 0;
    double lost_seconds = 0;
    double bytes_received = 0;
    double barriers = 0;
  };

  std::vector<double> seconds;
  std::vector<OfRank> ranks;
  double counted_seconds = 0;   ///< In which the ranks counted, which is a little longer than the runs.
  double weight_bytes = 0;      ///< Read by all ranks in all repetitions.
  double bandwidth = 0;         ///< The bytes a second that they can read.
  double joules = 0;            ///< NaN if some host does not tell.
  double forecast_seconds = 0;  ///< 0 if the cost model does not cover the test.
  bool is_auto_choice = false;
};

/// Runs tests on a loaded model, with random tokens.
class BenchTimer {
 public:
  BenchTimer(coordinator::Model& model, engine::Rank& ranks)
      : model_(model.state()), ranks_(ranks), session_(model) {}

  /// Gives the sequences the tokens that come before a test, unless they have them.
  void fill_to_depth(const BenchTest& test);
  /// Requires that the sequences were filled to the test's depth.
  BenchResult measure(const BenchTest& test, size_t repetitions);

 private:
  std::vector<coordinator::Token> random_tokens(size_t count);
  void rewind(coordinator::Slots& slots) const;

  coordinator::ModelState& model_;
  engine::Rank& ranks_;
  coordinator::Session session_;
  std::vector<coordinator::SharedSnapshot> checkpoints_;
  std::mt19937 random_;
};

/// The start of a record: the model, its placement and the test.
Record describe_test(const coordinator::ModelState& model, const BenchTest& test);
Record describe_result(const BenchTest& test, const BenchResult& result);
/// Whether two records are of one test in one setting.
bool is_same_point(const Record& first, const Record& second);
/// Adds further repetitions of its point to a record.
void merge_repetitions(Record& record, const Record& more);

}  // namespace numoe::tools
