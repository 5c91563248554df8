#include "comm/mpirun.h"
#include "comm/world.h"
#include "launch/options/describe.h"
#include "tools/synth/shapes.h"

namespace numoe::launch {
namespace {

void add_prompt(CLI::App& app, PromptChoice& prompt) {
  app.add_option("-f,--file", prompt.file, "Read the text from a UTF-8 file; - is standard input")
      ->type_name("FILE")
      ->excludes(app.add_option("-p,--prompt", prompt.text, "The text, exactly as it is"));
  app.add_flag("-e,--escape", prompt.has_escapes,
               R"(Turn \n, \r, \t and \\ in the text into what they stand for)");
}

void describe(CLI::App& app, RunOptions& run) {
  add_model(app, run.model);
  add_prompt(app, run.prompt);
  add_number(app, "-c,--ctx-size", run.engine.context, 0, kMostPositions,
             "Room for prompt and answer, in tokens; 0 is the model's");
  add_answer(app, run.answer);
  app.add_flag("--special", run.show_special, "Print control tokens too");
  app.add_option("--logits-out", run.logits_file,
                 "Write the logits behind each sampled token, as little-endian f32")
      ->type_name("FILE");
  add_speculation(app, run.engine.speculation);
  app.add_option("--draft-logits-out", run.draft_logits_file,
                 "Write the logits behind each guess of a drafter, as --logits-out does")
      ->type_name("FILE");
  add_threads_and_steps(app, run.engine);
  add_observing(app, run.trace_file, run.report_file);
  add_engine(app, run);
  add_gpu(app, run.engine.gpu);
}

void describe(CLI::App& app, PerplexityOptions& perplexity) {
  perplexity.engine.context = 512;
  perplexity.engine.scored_tokens = coordinator::kEveryToken;
  add_model(app, perplexity.model);
  add_prompt(app, perplexity.prompt);
  add_number(app, "-c,--ctx-size", perplexity.engine.context, 3, kMostPositions, "Tokens in a chunk");
  add_number(app, "--chunks", perplexity.chunks, -1, kMostPositions,
             "The most chunks to score; 0 or -1 is all");
  add_threads_and_steps(app, perplexity.engine);
  add_engine(app, perplexity);
  add_gpu(app, perplexity.engine.gpu);
}

void describe(CLI::App& app, BenchOptions& bench) {
  add_model(app, bench.model, &bench.model_paths);
  add_list(app, "-p,--n-prompt", bench.prompt_lengths, 0, kMostPositions, "Tokens to prefill");
  add_list(app, "-n,--n-gen", bench.generation_lengths, 0, kMostPositions, "Tokens to decode");
  add_list(app, "--prompt-and-gen", bench.pairs, 0, kMostPositions,
           "(-pg) Tokens to prefill and then to decode, timed as one")
      ->type_name("PP,TG");
  add_list(app, "-d,--n-depth", bench.depths, 0, kMostPositions,
           "Tokens in the context before a test starts");
  add_list(app, "--n-parallel", bench.sequences, 1, 256, "(-npl) Sequences that decode side by side");
  add_list(app, "--n-verify", bench.verified_tokens, 1, 64,
           "Tokens in each step of decoding, all with logits, as when a draft is checked");
  add_number(app, "-r,--repetitions", bench.repetitions, 1, 1e6, "Timed runs of each test");
  app.add_option("-w,--warmup", bench.warm_up, "Run one untimed step before each test: 1 or 0")
      ->capture_default_str();
  add_choice(
      app, "-o,--output", bench.output,
      {{"md", Output::kText}, {"json", Output::kJson}, {"jsonl", Output::kJsonLines}, {"csv", Output::kCsv}},
      "The format of the results");
  add_list(app, "-t,--threads", bench.threads, 0, kMostThreads, kThreadsHelp);
  add_list(app, "--ubatch-size", bench.step_tokens, 1, kMostStepTokens, kStepHelp)->default_str("");
  add_observing(app, bench.trace_file, bench.report_file);
  add_engine(app, bench, &bench);
  app.add_flag("--scaling", bench.measures_scaling,
               "Measure on 1, 2, 4 … NUMA nodes and hosts, and write a summary; it needs no model")
      ->excludes("--tensor-split")
      ->excludes("--trace")
      ->excludes("--probe");
  CLI::Option* sweep =
      app.add_flag("--sweep", bench.sweeps_context,
                   "Measure each step of -ub tokens through the context, as llama-sweep-bench does");
  for (const char* other :
       {"--n-prompt", "--prompt-and-gen", "--n-depth", "--n-parallel", "--n-verify", "--scaling"})
    sweep->excludes(other);
  add_number(app, "-c,--ctx-size", bench.swept_context, 1, kMostPositions, "Where the sweep ends")
      ->needs(sweep);
  const auto take_part = [&bench](const std::array<size_t, 3>& numbers) {
    bench.part = {numbers[0], numbers[1], numbers[2]};
  };
  app.add_option_function<std::array<size_t, 3>>("--sweep-part", take_part)->delimiter(',')->group("");
  add_gpu(app, bench.engine.gpu);
}

const Choices<Output> kTextOrJson{{"text", Output::kText}, {"json", Output::kJson}};
constexpr const char* kTypeHelp =
    "Of the matrices, such as q8_0, q4_k or bf16, or a mix such as q4_k_m; an iq type is for the experts "
    "alone";

void describe(CLI::App& app, PlanOptions& plan) {
  add_model(app, plan.model);
  add_word(app, "--shape", plan.shape, fmt::format("In place of a file: {}", tools::shape_names()))
      ->excludes("--model")
      ->excludes("--hf-repo");
  add_word(app, "--type", plan.type, kTypeHelp)->needs("--shape");
  app.add_option("--topology", plan.topology,
                 "In place of real hosts: x3950, or a file from lstopo --of xml");
  app.add_option_function<std::string>(
         "--machine", [&plan](const std::string& text) { plan.machine = tools::MachineSketch::parse(text); },
         "Or a description such as cpu=zen4,sockets=2,cores=32,memory=768G")
      ->excludes("--topology");
  add_number(app, "--socket-bandwidth", plan.socket_bandwidth, 1, 1e4,
             "The GB/s at which each socket of the topology reads weights; --machine has bandwidth=")
      ->default_str("50")
      ->needs("--topology");
  const auto describe_gpus = [&plan](const std::vector<std::string>& names) {
    for (const std::string& name : names) plan.gpus.push_back(tools::card_named(name));
  };
  as_list(app.add_option_function<std::vector<std::string>>(
              "--gpus", describe_gpus,
              fmt::format("In place of the first host's real cards: {}", tools::card_names())))
      ->type_name("NAME");
  add_number(app, "--pcie-bandwidth", plan.pcie_bandwidth, 1, 1e3,
             "The GB/s at which each of those reads the host's memory")
      ->default_str("25")
      ->needs("--gpus");
  add_list(app, "--host-count", plan.host_counts, 1, 64, "How many such hosts")->default_str("");
  add_number(app, "-c,--ctx-size", plan.engine.context, 0, kMostPositions,
             "Tokens in the cache; 0 is the model's, as far as memory allows");
  add_number(app, "-d,--n-depth", plan.depth, 0, kMostPositions, "Forecast the speed after this many tokens");
  add_choice(app, "-o,--output", plan.output, kTextOrJson, "The format of the plan");
  add_threads_and_steps(app, plan.engine);
  add_speculation(app, plan.engine.speculation);
  app.get_option("--shape")->excludes("--model-draft");
  add_engine(app, plan, nullptr, true);
  add_gpu(app, plan.engine.gpu);
  app.get_option("--host-count")->excludes("--hosts")->excludes("--hostfile")->excludes("--ranks-per-host");
}

void describe(CLI::App& app, ProbeOptions& probe) {
  add_model(app, probe.model);
  add_choice(app, "-o,--output", probe.output, kTextOrJson, "The format of the results");
  app.add_option("--save", probe.save_file, "Write them as JSON too, for --probe")->type_name("FILE");
  add_threads_and_steps(app, probe.engine);
  add_engine(app, probe);
}

void describe(CLI::App& /*app*/, DoctorOptions& /*doctor*/) {}

void describe(CLI::App& app, TokenizeOptions& tokenize) {
  add_model(app, tokenize.model);
  add_prompt(app, tokenize.prompt);
  app.add_flag("--no-bos", tokenize.no_bos, "Leave out the token that the model wants first");
  app.add_flag("--no-parse-special", tokenize.no_parse_special,
               "Treat the spelling of a control token as ordinary text");
}

void describe(CLI::App& app, SynthOptions& synth) {
  add_word(app, "--shape", synth.shape, fmt::format("The model to imitate: {}", tools::shape_names()))
      ->required();
  add_word(app, "--type", synth.type, kTypeHelp);
  add_number(app, "--layers", synth.layers, 0, 1024,
             "Only this many, all with experts; 0 is the real model's layers");
  add_number(app, "--vocab", synth.vocabulary, 0, 1 << 20,
             "Tokens; 0 is the real number, cut in proportion to --layers");
  add_number(app, "--expert-count", synth.experts, 0, 4096, "Experts in a layer; 0 is the real number");
  app.add_flag("--mtp", synth.has_mtp_block,
               "Add the block for multi-token prediction, if the model has one");
  add_number(app, "-s,--seed", synth.seed, 0, 0x1p53, "The same seed gives the same file");
  app.add_flag("--dry-run", synth.dry_run, "Print the number of parameters and the size, and write nothing");
  app.add_option("OUT", synth.path, "The GGUF file to write");
}

void describe(CLI::App& app, PullOptions& pull) {
  app.add_option("REPO,--hf-repo", pull.hub_name, "OWNER/NAME on Hugging Face, or OWNER/NAME:QUANT")
      ->required();
}

void describe(CLI::App& app, WeightsOptions& weights) {
  add_choice(app, "ACTION", weights.frees, {{"list", false}, {"free", true}},
             "list, or free those that no process uses");
  app.add_flag("--all", weights.frees_all, "Free those in use too, once their processes end");
  app.add_option("-m,--model", weights.model_path, "Only those of this model")->type_name("FILE");
}

/// Fills in what follows from the options once all are parsed.
void settle(LoadOptions& options, bool has_hosts) {
  if (options.engine.kernels == "auto") options.engine.kernels.clear();
  if (options.links.all().empty()) return;
  options.engine.link = options.links.all()[0];
  // On one machine, the link is between its ranks.
  if (options.engine.ranks_per_host == 0 && options.hosts == HostOptions{} && !has_hosts)
    options.engine.ranks_per_host = 1;
}

template <typename Command>
void add_command(CLI::App& app, Options& options, const std::string& name, const std::string& help) {
  CLI::App& command = *app.add_subcommand(name, help);
  const auto values = std::make_shared<Command>();
  describe(command, *values);
  constexpr const char* kRanksHelp = "Processes to start, on all hosts together; 0 is one for each NUMA node";
  if constexpr (std::is_same_v<Command, BenchOptions>)
    add_list(command, "--ranks", values->rank_counts, 0, kMostRanks, kRanksHelp)->default_str("0");
  else
    add_number(command, "--ranks", options.ranks, 0, kMostRanks, kRanksHelp);
  add_number(command, "--peer-timeout", options.peer_timeout, 2, 1e6,
             "End within this many seconds if a rank is frozen, stuck or cut off");
  command.add_flag("-q,--quiet", options.quiet, "Log only warnings and errors");
  command.callback([&options, values] {
    if constexpr (std::is_same_v<Command, PlanOptions>)
      settle(*values, comm::spans_hosts() || !values->host_counts.empty());
    else if constexpr (std::is_base_of_v<LoadOptions, Command>)
      settle(*values, comm::spans_hosts());
    options.command = *values;
  });
}

}  // namespace

void add_commands(CLI::App& app, Options& options) {
  app.name("numoe")->description(
      "Runs mixture-of-experts GGUF models on CPUs, one MPI rank for each NUMA node.");
  app.set_version_flag(
      "--version",
      fmt::format("numoe {} (source {}, {})", NUMOE_VERSION, comm::kSourceDigest, comm::library_version()),
      "Print the version, and what several hosts must have in common");
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.require_subcommand(0, 1);
  add_command<RunOptions>(app, options, "run", "Complete a prompt");
  add_command<ChatOptions>(app, options, "chat", "Chat in the terminal");
  add_command<ServeOptions>(app, options, "serve",
                            "Answer OpenAI's, Anthropic's and llama.cpp's HTTP requests");
  add_command<BenchOptions>(app, options, "bench", "Measure prefill and decode speed");
  add_command<PerplexityOptions>(app, options, "perplexity", "Measure how well a model predicts a text");
  add_command<PlanOptions>(app, options, "plan",
                           "Print how a model would be placed, and a forecast of its speed");
  add_command<ProbeOptions>(app, options, "probe", "Measure the memory, and the links between ranks");
  add_command<DoctorOptions>(app, options, "doctor", "Check this host for what would slow a model down");
  add_command<TokenizeOptions>(app, options, "tokenize", "Print a text's token ids as a JSON array");
  add_command<SynthOptions>(app, options, "synth", "Write a random-weight model with a real model's shape");
  add_command<PullOptions>(app, options, "pull", "Fetch a model from Hugging Face, and print its path");
  add_command<WeightsOptions>(app, options, "weights", "List or free what --keep-weights has left in memory");
}

}  // namespace numoe::launch
