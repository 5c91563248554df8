#pragma once

#include "coordinator/runtime/model_state.h"
#include "coordinator/server/http/access.h"
#include "coordinator/server/http/listener.h"
#include "launch/options/options.h"
#include "tools/output.h"

namespace numoe::launch {

using tools::print_result;

// All run on the coordinator. Results go to standard output and the log to standard error.
void execute(const RunOptions& options, engine::Rank& ranks);
void execute(const ChatOptions& options, engine::Rank& ranks);
void execute(const ServeOptions& options, engine::Rank& ranks);
void execute(const BenchOptions& options, engine::Rank& ranks);
void execute(const PerplexityOptions& options, engine::Rank& ranks);
void execute(const PlanOptions& options, engine::Rank& ranks);
/// For a list of --ranks, and for --scaling. It starts a numoe for each, so it needs no ranks.
void sweep_ranks(const BenchOptions& given, const std::vector<std::string>& arguments);
void execute(const ProbeOptions& options, engine::Rank& ranks);
/// For a machine that isn't there, so it needs no ranks. A total of 0 is one for each NUMA node.
void plan_for_topology(const PlanOptions& options, size_t total_ranks);
void execute(const DoctorOptions& options);
void execute(const TokenizeOptions& options);
void execute(const SynthOptions& options);
void execute(const PullOptions& options);
void execute(const WeightsOptions& options);

// What several commands need.
/// Fetches the model first if it is named on the hub and not yet here.
std::filesystem::path model_path(const ModelChoice& model);
/// The files that a command reads, and so must not write.
std::vector<std::string> input_paths(const LoadOptions& options, const PromptChoice& prompt = {});
/// A file's text is the same with or without a byte-order mark, CRLF line ends and a final newline.
std::string prompt_text(const PromptChoice& prompt);
/// With the text of any --probe file.
ModelOptions model_options(const LoadOptions& options);
/// The options, and where they are silent, the sampling that the model's file recommends.
coordinator::AnswerDefaults answer_defaults(const AnswerOptions& options, const coordinator::Model& model);
coordinator::ChatFormat chat_format(const AnsweringOptions& options, const coordinator::Model& model);
void load_for_answers(coordinator::Model& model, engine::Rank& ranks, const AnsweringOptions& options);
/// Throws an Error if keys were asked for and there is none, so that no slip leaves a server open.
coordinator::Access access_for(const ServeOptions& options);
/// Logs the address, and warns if it is open to all.
void log_listening(const coordinator::Listener& listener, const coordinator::Access& access);
/// For the log.
std::string describe_savings(const coordinator::Outcome& outcome);
std::string describe_outcome(const coordinator::Outcome& outcome);

}  // namespace numoe::launch
