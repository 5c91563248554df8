// The commands that only call a tool and print its result.

#include <spdlog/spdlog.h>

#include "coordinator/loading/loading.h"
#include "launch/commands/commands.h"
#include "tools/doctor/findings.h"
#include "tools/experiments/probe.h"
#include "tools/hub/pull.h"
#include "tools/synth/shapes.h"

namespace numoe::launch {
namespace {

constexpr size_t kLeastVocabulary = 512;

/// The name is among a header's first keys.
constexpr FileKind kRandomModelFile{"model with random weights", [](std::string_view start) {
                                      return start.starts_with(gguf::kMagic) &&
                                             start.find(tools::kRandomModelNameEnd) != std::string_view::npos;
                                    }};

tools::ShapeSizes choose_sizes(const tools::ModelShape& shape, const SynthOptions& options) {
  tools::ShapeSizes sizes = shape.real_sizes;
  if (options.layers != 0) {
    // A smaller vocabulary keeps the output matrix's share of a token's time as in the real model.
    sizes.vocabulary =
        std::max(kLeastVocabulary, round_up(sizes.vocabulary * options.layers / sizes.layers, 256));
    sizes.layers = options.layers;
    sizes.dense_layers = 0;
  }
  if (options.vocabulary != 0) sizes.vocabulary = options.vocabulary;
  if (options.experts != 0) sizes.experts = options.experts;
  if (options.has_mtp_block) shape.add_mtp_block(sizes);
  // llama.cpp and ik_llama.cpp abort on a model that lacks a kind of layer.
  if (sizes.layers < shape.layer_period) {
    throw Error("--layers {} leaves out one of the kinds of layer in {}; give at least {}", sizes.layers,
                shape.name, shape.layer_period);
  }
  if (sizes.vocabulary < kLeastVocabulary)
    throw Error("--vocab {} is too few; give at least {}", sizes.vocabulary, kLeastVocabulary);
  if (sizes.experts < sizes.active_experts) {
    throw Error("--expert-count {} is fewer than the {} that a token uses; raise it", sizes.experts,
                sizes.active_experts);
  }
  return sizes;
}

}  // namespace

void execute(const SynthOptions& options) {
  if (options.path.empty() && !options.dry_run)
    throw Error("no file to write was named; give its path as OUT, or add --dry-run");
  const tools::ModelShape& shape = tools::shape_named(options.shape);
  const tools::ShapeSizes sizes = choose_sizes(shape, options);
  tools::RandomModel model(tools::Mix::named(options.type), options.seed);
  shape.describe(model, sizes);
  const uint64_t bytes = model.writer().file_bytes();
  const std::string summary = fmt::format(
      "{} with {} layers, {} experts and {} tokens: {} parameters in {} tensors and {} bytes ({})",
      shape.name, sizes.layers, sizes.experts, sizes.vocabulary, model.writer().parameters(),
      model.writer().tensor_count(), bytes, format_bytes(bytes));
  if (options.dry_run) return print_result(summary + '\n');
  require_replaceable(options.path, kRandomModelFile);
  spdlog::info("{}; its output is noise", summary);
  model.writer().write(options.path);
}

void execute(const PullOptions& options) { print_result(tools::pull(options.hub_name).string() + "\n"); }

void execute(const TokenizeOptions& options) {
  const std::string text = prompt_text(options.prompt);
  const coordinator::Tokenizer tokenizer(gguf::ModelFile(model_path(options.model)).metadata());
  const auto tokens =
      tokenizer.encode(text, {.add_bos = !options.no_bos, .parse_control = !options.no_parse_special});
  print_result(fmt::format("[{}]\n", fmt::join(tokens, ", ")));
}

void execute(const DoctorOptions& /*options*/) {
  size_t faults = 0;
  const auto print = [&](const std::vector<tools::Finding>& findings) {
    for (const auto& [subject, state, cure] : findings) {
      print_result(fmt::format("{:<5} {:<15} {}\n", cure.empty() ? "ok" : "check", subject, state));
      if (!cure.empty()) print_result(fmt::format("{:<21} {}\n", "", cure));
      faults += cure.empty() ? 0 : 1;
    }
  };
  print(tools::check_settings("/"));
  print({tools::check_memlock(), tools::check_shared_memory(), tools::check_kept_weights(),
         tools::check_mpi()});
  print(tools::check_nodes());
  print_result(fmt::format("\n{} to check. Nothing was changed.\n", faults));
}

void execute(const ProbeOptions& options, engine::Rank& ranks) {
  tools::require_writable(options.save_file, tools::kProbeFile, input_paths(options));
  std::optional<gguf::ModelFile> file;
  if (!options.model.path.empty() || !options.model.hub_name.empty()) file.emplace(model_path(options.model));
  ModelOptions engine = options.engine;
  engine.context = 1024;
  const tools::Record probe = tools::run_probe(ranks, file ? &*file : nullptr,
                                               file ? outline_load(*file, engine) : outline_ranks(engine));
  const std::string json = coordinator::to_text(probe, 2) + '\n';
  if (!options.save_file.empty()) write_whole(options.save_file, json);
  print_result(options.output == Output::kJson ? json : tools::probe_as_text(probe));
}

}  // namespace numoe::launch
