#include <map>
#include <random>

#include "base/error.h"
#include "base/units.h"
#include "coordinator/sequence.h"
#include "launch/commands/bench_report.h"
#include "launch/commands/commands.h"
#include "launch/inputs.h"

namespace numoe::launch {
namespace {

using coordinator::Token;

std::vector<BenchTest> list_tests(const BenchOptions& options) {
  if (options.pairs.size() % 2 != 0)
    throw Error("-pg has a number without a partner; write it as -pg PROMPT,GENERATED");
  std::vector<BenchTest> tests;
  for (const size_t depth : options.depths) {
    for (const size_t length : options.prompt_lengths) tests.push_back({length, 0, depth});
    for (const size_t sequences : options.sequences) {
      for (const size_t length : options.generation_lengths) tests.push_back({0, length, depth, sequences});
      for (size_t i = 0; i < options.pairs.size(); i += 2)
        tests.push_back({options.pairs[i], options.pairs[i + 1], depth, sequences});
    }
  }
  std::erase_if(tests, [](const BenchTest& test) { return test.tokens() == 0; });
  if (tests.empty()) throw Error("there is nothing to measure; give -p or -n a number above 0");
  if (std::ranges::max(options.sequences) > std::ranges::max(tests, {}, &BenchTest::sequences).sequences)
    throw Error("-npl applies to decoding, and no test decodes; give -n or -pg");
  return tests;
}

class Bench {
 public:
  Bench(engine::Rank& ranks, const control::Load& load, size_t vocabulary_size)
      : ranks_(ranks), vocabulary_size_(vocabulary_size) {
    for (uint32_t index = 0; index < load.max_sequences(); ++index)
      sequences_.emplace_back(ranks, load, index);
  }

  BenchResult measure(const BenchTest& test, size_t repetitions) {
    fill_to_depth(test);
    BenchResult result;
    std::map<uint32_t, double> bandwidths{{1, 0}, {2, 0}, {4, 0}, {8, 0}};
    for (size_t repetition = 0; repetition < repetitions; ++repetition) {
      for (size_t index = 0; index < test.sequences; ++index) sequences_[index].restore(checkpoints_[index]);
      const uint64_t bytes_before = weight_bytes_read();
      result.seconds.push_back(time(test));
      result.weight_bytes += weight_bytes_read() - bytes_before;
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
  uint64_t weight_bytes_read() {
    uint64_t total = 0;
    for (const control::Measurement& rank : ranks_.measure()) total += rank.weight_bytes_read();
    return total;
  }

  // Random, since one token repeated would keep its experts in cache.
  std::vector<Token> random_tokens(size_t count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % vocabulary_size_);
    return tokens;
  }

  void fill_to_depth(const BenchTest& test) {
    if (checkpoints_.size() == test.sequences && checkpoints_[0].extent.length() == test.depth) return;
    checkpoints_.clear();
    for (coordinator::Sequence& sequence : sequences_) sequence.clear();
    for (size_t index = 0; index < test.sequences; ++index) {
      if (test.depth != 0) sequences_[index].append(random_tokens(test.depth));
      checkpoints_.push_back(sequences_[index].checkpoint());
    }
  }

  double time(const BenchTest& test) {
    const std::vector<Token> all_tokens = random_tokens(test.tokens());
    std::span<const Token> tokens = all_tokens;
    const std::span<coordinator::Sequence> sequences = std::span(sequences_).first(test.sequences);
    const Stopwatch clock;
    for (size_t index = 0; test.prompt_tokens != 0 && index < sequences.size();
         ++index, tokens = tokens.subspan(test.prompt_tokens))
      sequences[index].append(tokens.first(test.prompt_tokens));
    for (; !tokens.empty(); tokens = tokens.subspan(sequences.size()))
      coordinator::Sequence::append_together(sequences, tokens.first(sequences.size()));
    return clock.seconds();
  }

  engine::Rank& ranks_;
  size_t vocabulary_size_;
  std::vector<coordinator::Sequence> sequences_;
  std::vector<engine::Snapshot> checkpoints_;
  std::mt19937 random_;
};

}  // namespace

void execute(const BenchOptions& options, engine::Rank& ranks) {
  const std::vector<BenchTest> tests = list_tests(options);
  const size_t context = std::ranges::max(tests, {}, &BenchTest::context).context();
  const auto sequences = static_cast<uint32_t>(std::ranges::max(tests, {}, &BenchTest::sequences).sequences);
  if (context > kMostPositions)
    throw Error("a test needs a context of {}, above the limit of {}; lower -p, -n, -d or -npl", context,
                kMostPositions);
  const auto is_too_small = [&](uint32_t tokens) {
    return tokens != kDefaultStepTokens && tokens < sequences;
  };
  if (std::ranges::any_of(options.step_tokens, is_too_small) || is_too_small(options.engine.batch_tokens))
    throw Error("{} sequences do not fit in one step; raise -ub and -b", sequences);
  const gguf::ModelFile file(model_path(options.model));
  BenchReport report(file, options.output);
  for (const uint32_t step_tokens : options.step_tokens) {
    for (const uint32_t threads : options.threads) {
      const LoadedModel model =
          load_model(ranks, file, options.engine, {threads, step_tokens, context, sequences});
      Bench bench(ranks, model.load, file.tensors().at("token_embd.weight").shape.all_rows());
      for (const BenchTest& test : tests) {
        if (options.warm_up) {
          bench.measure({std::min<size_t>(test.prompt_tokens, model.load.max_step_tokens()),
                         std::min<size_t>(test.generated_tokens, 1), test.depth, test.sequences},
                        1);
        }
        report.add(model, test, bench.measure(test, options.repetitions));
      }
    }
  }
  report.finish();
}

}  // namespace numoe::launch
