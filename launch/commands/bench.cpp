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
  std::vector<BenchTest> tests;
  for (const size_t length : options.prompt_lengths) tests.push_back({length, 0});
  for (const size_t length : options.generation_lengths) tests.push_back({0, length});
  std::erase_if(tests, [](const BenchTest& test) { return test.tokens() == 0; });
  if (tests.empty()) throw Error("there is nothing to measure; give -p or -n a number above 0");
  return tests;
}

class Bench {
 public:
  Bench(engine::Rank& ranks, const control::Load& load, size_t vocabulary_size)
      : sequence_(ranks, load), vocabulary_size_(vocabulary_size) {}

  /// Returns the seconds taken.
  double time(const BenchTest& test) {
    // Random tokens, since one token repeated would keep its experts in cache.
    std::vector<Token> tokens(test.tokens());
    for (Token& token : tokens) token = static_cast<Token>(random_() % vocabulary_size_);
    sequence_.rewind_to(0);
    const Stopwatch clock;
    if (test.prompt_tokens != 0) sequence_.append(std::span(tokens).first(test.prompt_tokens));
    for (const Token& token : std::span(tokens).last(test.generated_tokens)) sequence_.append({&token, 1});
    return clock.seconds();
  }

 private:
  coordinator::Sequence sequence_;
  size_t vocabulary_size_;
  std::mt19937 random_;
};

}  // namespace

void execute(const BenchOptions& options, engine::Rank& ranks) {
  const std::vector<BenchTest> tests = list_tests(options);
  const size_t context = std::ranges::max(tests, {}, &BenchTest::tokens).tokens();
  const gguf::ModelFile file(model_path(options.model));
  BenchReport report(file, options.output == "json");
  for (const uint32_t step_tokens : options.step_tokens) {
    for (const uint32_t threads : options.threads) {
      const LoadedModel model = load_model(ranks, file, options.engine, {threads, step_tokens, context});
      Bench bench(ranks, model.load, file.tensors().at("token_embd.weight").shape.all_rows());
      for (const BenchTest& test : tests) {
        if (options.warm_up)
          bench.time({std::min<size_t>(test.prompt_tokens, step_tokens),
                      std::min<size_t>(test.generated_tokens, 1)});
        std::vector<double> seconds(options.repetitions);
        for (double& sample : seconds) sample = bench.time(test);
        report.add(model, test, seconds);
      }
    }
  }
  report.finish();
}

}  // namespace numoe::launch
