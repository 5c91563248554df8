#include <spdlog/spdlog.h>
#include <unistd.h>

#include "comm/mpirun.h"
#include "coordinator/loading/loading.h"
#include "launch/commands/commands.h"
#include "launch/io/logits_file.h"
#include "launch/ranks/supervisor.h"
#include "tools/experiments/bench.h"
#include "tools/experiments/report.h"
#include "tools/experiments/trace.h"

namespace numoe::launch {
namespace {

void require_separate_outputs(const RunOptions& options) {
  std::vector<std::filesystem::path> outputs = tools::Report::files_of(options.report_file);
  for (const std::string& path : {options.logits_file, options.draft_logits_file, options.trace_file}) {
    if (std::ranges::any_of(outputs, [&](const auto& other) { return tools::is_same_output(path, other); }))
      throw Error("two outputs name one file, '{}', and one would replace the other; give each its own",
                  path);
    outputs.emplace_back(path);
  }
}

void log_speed(const coordinator::Outcome& outcome) {
  spdlog::info("prefill: {} tokens, {:.1f} tokens/s", outcome.prompt_tokens,
               static_cast<double>(outcome.prompt_tokens) / outcome.prompt_seconds);
  if (outcome.decoded_tokens() == 0) return;
  spdlog::info("decode: {} tokens, {:.1f} tokens/s{}", outcome.decoded_tokens(),
               static_cast<double>(outcome.decoded_tokens()) / outcome.generation_seconds,
               describe_savings(outcome));
}

void end_line() {
  // On standard error, so that it ends the terminal's line without adding to the completion.
  if (spdlog::should_log(spdlog::level::info) || isatty(STDERR_FILENO) != 0) std::fputc('\n', stderr);
}

bool observes(const RunOptions& options) {
  return !options.trace_file.empty() || !options.report_file.empty();
}

/// With a context no longer than the task needs.
ModelOptions options_for(const coordinator::Task& task, size_t context, const RunOptions& options) {
  ModelOptions engine = model_options(options);
  const size_t prompt = task.prompt.size();
  engine.context = prompt + std::min(task.most_tokens, context - prompt);
  if (options.engine.context == 0 && options.answer.most_tokens < 0)
    engine.least_context = std::min(context, prompt + coordinator::kLeastAnswerTokens);
  // Observations tell where a token's time goes, so a step should be one token.
  if (observes(options) && engine.speculation.is_automatic())
    engine.speculation.type = coordinator::Speculation::kNone;
  return engine;
}

coordinator::LogitsWatcher writing_to(LogitsFile& file) {
  return [&file](std::span<const float> logits) { file.add(logits); };
}

}  // namespace

void execute(const RunOptions& options, engine::Rank& ranks) {
  const std::string text = prompt_text(options.prompt);
  coordinator::Model model(model_path(options.model));
  const coordinator::Tokenizer& tokenizer = model.tokenizer();
  coordinator::ModelState& state = model.state();
  coordinator::Task task = answer_defaults(options.answer, model).task(tokenizer.stop_tokens());
  task.prompt = model.encode(text);
  if (task.prompt.empty()) throw Error("the prompt is empty; give some text with -p TEXT or -f FILE");
  const size_t context = choose_context(state.file, options.engine);
  if (task.prompt.size() > context) {
    throw Error("the prompt has {} tokens, but the context holds {}; shorten the prompt or raise -c",
                task.prompt.size(), context);
  }

  std::vector<std::string> inputs = input_paths(options, options.prompt);
  inputs.push_back(options.answer.gbnf.file);
  require_separate_outputs(options);
  LogitsFile logits_file(options.logits_file, inputs);
  LogitsFile draft_logits_file(options.draft_logits_file, inputs);
  tools::require_writable(options.trace_file, tools::kTraceFile, inputs);
  tools::Report report(options.report_file, options.trace_file, inputs);

  ModelOptions engine = options_for(task, context, options);
  engine.speculation.on_logits = writing_to(draft_logits_file);
  model.load(ranks, engine);
  if (!options.draft_logits_file.empty() && state.load.drafter() == control::NO_DRAFTER)
    spdlog::warn("--draft-logits-out gets nothing without an MTP block or --model-draft");
  if (options.answer.seed < 0 && task.sampling.uses_seed()) spdlog::info("seed {}", task.sampling.seed);

  const bool log_would_take_output = comm::mpirun_holds_unfinished_lines() && !is_supervised();
  if (log_would_take_output)
    spdlog::info(
        "this mpirun passes on whole lines only; start numoe without it to see each token and the speed");

  // The token's own bytes, where the piece's text would have only whole characters.
  const auto print = [&](const coordinator::Piece& piece) {
    const coordinator::Token token = piece.chosen.token;
    const bool is_marker =
        tokenizer.is_control(token) || std::ranges::count(tokenizer.stop_tokens(), token) != 0;
    if (options.show_special || !is_marker) print_result(tokenizer.decode(token));
  };
  if (observes(options))
    state.on_own_thread(
        [&](coordinator::Slots& /*slots*/) { ranks.begin_observing(!options.trace_file.empty()); });
  const coordinator::Outcome outcome =
      coordinator::Session(model, options.show_special).generate(task, print, writing_to(logits_file));

  if (log_would_take_output)
    spdlog::set_level(spdlog::level::err);
  else
    end_line();
  logits_file.warn_if_stale();
  draft_logits_file.warn_if_stale();
  if (outcome.ending == coordinator::Ending::kLimit && outcome.generated_tokens < task.most_tokens)
    spdlog::warn("the answer ends here because the context of {} is full; raise -c", model.context());
  log_speed(outcome);
  if (!observes(options)) return;
  std::vector<control::Observation> observations;
  state.on_own_thread([&](coordinator::Slots& /*slots*/) { observations = ranks.end_observing(); });
  if (!options.trace_file.empty()) tools::write_trace(observations, options.trace_file);
  tools::Record record = tools::describe_test(state, {task.prompt.size(), outcome.generated_tokens});
  record.update(tools::describe_use(observations));
  report.set_results(tools::Record::array({record}));
}

}  // namespace numoe::launch
