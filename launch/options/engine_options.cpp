#include <filesystem>
#include <optional>
#include <regex>
#include <set>

#include "base/error.h"
#include "engine/cache/cache.h"
#include "launch/options/describe.h"

namespace numoe::launch {
namespace {

/// "0-3,6".
std::vector<unsigned> parse_nodes(const std::string& list) {
  constexpr unsigned kMostNodes = 1024;
  std::set<unsigned> nodes;
  std::istringstream words(list + ',');
  for (char separator = ','; words.peek() != EOF;) {
    unsigned first = kMostNodes;
    words >> first >> separator;
    unsigned last = first;
    if (separator == '-') words >> last >> separator;
    if (!words || separator != ',' || first > last || last >= kMostNodes)
      throw CLI::ValidationError("--numa-nodes", fmt::format("'{}' is no list of nodes such as 0-3,6", list));
    while (first <= last) nodes.insert(first++);
  }
  return {nodes.begin(), nodes.end()};
}

/// The number in a name such as "CUDA1".
std::optional<uint32_t> parse_card(const std::string& name) {
  const std::regex card("cuda([0-9]{1,3})", std::regex::icase);
  std::smatch parts;
  if (!std::regex_match(name, parts, card)) return std::nullopt;
  return static_cast<uint32_t>(std::stoul(parts[1]));
}

std::vector<uint32_t> parse_cards(const std::vector<std::string>& names) {
  std::vector<uint32_t> cards;
  if (names.size() == 1 && ascii_lowercase(names[0]) == "none") return cards;
  for (const std::string& name : names) {
    const std::optional<uint32_t> card = parse_card(name);
    if (!card) throw Error("--device '{}' names no card; write CUDA0, CUDA0,CUDA1 or none", name);
    cards.push_back(*card);
  }
  return cards;
}

std::vector<coordinator::TensorOverride> parse_overrides(const std::vector<std::string>& lists) {
  // A comma or a semicolon ends a rule only after its place, since a pattern may have them too.
  const std::regex rule("([^=]+=?[^,;]*|[^,;]+)[,;]*");
  std::vector<coordinator::TensorOverride> overrides;
  for (const std::string& list : lists) {
    for (std::sregex_token_iterator next(list.begin(), list.end(), rule, 1), end; next != end; ++next) {
      const std::string text = *next;
      const size_t equals = text.rfind('=');
      const std::string place = equals == std::string::npos ? "" : ascii_lowercase(text.substr(equals + 1));
      const std::optional<uint32_t> card = parse_card(place);
      if (place != "cpu" && place != "cuda_host" && !card)
        throw Error("-ot '{}' names no place that numoe has; write PATTERN=CPU or PATTERN=CUDA0", text);
      using enum coordinator::TensorPlace;
      overrides.push_back({text.substr(0, equals), card ? kGpu : kCpu, text, card.value_or(0)});
    }
  }
  return overrides;
}

void add_cache_type(CLI::App& app, const char* name, coordinator::CacheType& type,
                    std::vector<coordinator::CacheType>* list, const std::string& help) {
  const auto read = [&type, list](const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      type = static_cast<coordinator::CacheType>(engine::cache_type(ascii_lowercase(word)).id);
      if (list != nullptr) list->push_back(type);
    }
  };
  if (list == nullptr)
    app.add_option_function<std::string>(
        name, [read](const std::string& word) { read({word}); }, help);
  else
    as_list(app.add_option_function<std::vector<std::string>>(name, read, help));
  app.get_option(name)->default_str("f16");
}

/// A name with a comma stays whole if there is such a file.
std::vector<std::string> split_paths(const std::vector<std::string>& lists) {
  std::vector<std::string> paths;
  for (const std::string& list : lists) {
    std::error_code ignored;
    const char separator = std::filesystem::exists(list, ignored) ? '\0' : ',';
    std::istringstream stream(list);
    for (std::string path; std::getline(stream, path, separator);) paths.push_back(path);
  }
  return paths;
}

/// With a `list`, the option takes several words for that, and none for `value`.
template <typename Value>
void add_sweepable(CLI::App& app, const char* name, Value& value, std::vector<Value>* list,
                   const Choices<Value>& choices, const std::string& help) {
  const auto read = [list, choices](const std::vector<std::string>& words) {
    list->clear();
    for (const std::string& word : words) list->push_back(meaning_of(word, choices));
  };
  if (list == nullptr) {
    add_choice(app, name, value, choices, help);
    return;
  }
  as_list(app.add_option_function<std::vector<std::string>>(name, read, help))->transform(one_of(choices));
}

void add_placement(CLI::App& app, ModelOptions& engine, BenchOptions* sweep) {
  using coordinator::AttentionSplit, coordinator::ExpertSplit, coordinator::SplitMode;
  add_sweepable(app, "--attention", engine.attention, sweep != nullptr ? &sweep->attentions : nullptr,
                {{"auto", AttentionSplit::kAuto},
                 {"sharded", AttentionSplit::kSharded},
                 {"coordinator", AttentionSplit::kCoordinator}},
                "Who runs attention and routing");
  add_sweepable(
      app, "--experts", engine.experts, sweep != nullptr ? &sweep->expert_modes : nullptr,
      {{"auto", ExpertSplit::kAuto}, {"sliced", ExpertSplit::kSliced}, {"whole", ExpertSplit::kWhole}},
      "Slice each expert over all ranks, or give it to one");
  add_sweepable(
      app, "--split-mode", engine.split_mode, sweep != nullptr ? &sweep->split_modes : nullptr,
      {{"auto", SplitMode::kAuto},
       {"graph", SplitMode::kGraph},
       {"layer", SplitMode::kLayer},
       {"none", SplitMode::kNone}},
      "(-sm) Hosts share every layer, or each owns a run of layers; none is graph, with only one card");
  app.add_option("--probe", engine.probe_name, "Plan with the figures that numoe probe has saved")
      ->type_name("FILE");
  add_list(app, "--tensor-split", engine.proportions, 0, 1e9, "(-ts) Each rank's share of the weights")
      ->default_str("");
  app.add_option_function<std::string>(
         "--numa-nodes", [&](const std::string& list) { engine.numa_nodes = parse_nodes(list); },
         "Use only these NUMA nodes of each host, such as 0-3")
      ->type_name("LIST");
  app.add_flag("--mlock", engine.locks_weights, "Keep the weights out of swap");
  app.add_flag("--keep-weights", engine.keeps_weights,
               "Leave the weights in memory at the end, and take those that an earlier start has left");
  add_number(app, "--ranks-per-host", engine.ranks_per_host, 0, kMostRanks,
             "Treat runs of this many ranks as separate hosts, which exchange through MPI; 0 is off");
}

void add_hosts(CLI::App& app, HostOptions& hosts) {
  // As an unset variable would give.
  const auto refuse_blank = [](const std::string& text) {
    return std::string(text.find_first_not_of(", \t\n") == std::string::npos ? "it names no host" : "");
  };
  app.add_option("--hosts", hosts.list,
                 "This host and others, each as NAME or NAME:RANKS; a list with commas")
      ->check(refuse_blank);
  app.add_option("--hostfile", hosts.file, "The same from a file, a host on each line")
      ->type_name("FILE")
      ->check(refuse_blank)
      ->excludes("--hosts");
  app.add_option("--interface", hosts.fabric.interface,
                 "What joins the hosts: eth0 or 10.0.0.0/24 for TCP, or a device such as mlx5_0:1 for UCX");
  add_choice(
      app, "--transport", hosts.fabric.transport,
      {{"auto", comm::Transport::kAuto}, {"tcp", comm::Transport::kTcp}, {"ucx", comm::Transport::kUcx}},
      "Between hosts; auto is UCX if they have RDMA adapters");
}

void add_rope(CLI::App& app, coordinator::RopeOptions& rope) {
  using enum coordinator::RopeScaling;
  add_choice(app, "--rope-scaling", rope.scaling, {{"none", kNone}, {"linear", kLinear}, {"yarn", kYarn}},
             "How positions are stretched; by default as the model says");
  const auto add_factor = [&](const char* name, auto& value, double least, double most, const char* help) {
    return add_number(app, name, value, least, most, help)->default_str("");
  };
  add_factor("--rope-scale", rope.scale, 1e-3, 1e4, "Stretch the context by this factor");
  add_factor("--rope-freq-scale", rope.frequency_scale, 1e-4, 1e3, "Stretch it by the inverse of this")
      ->excludes("--rope-scale");
  add_factor("--rope-freq-base", rope.base, 2, 1e12, "The base of RoPE's frequencies");
  add_factor("--yarn-orig-ctx", rope.original_context, 0, kMostPositions, "The context before stretching");
  add_factor("--yarn-beta-fast", rope.beta_fast, 1e-3, 1e4,
             "Pairs that turn more often than this in it are kept");
  add_factor("--yarn-beta-slow", rope.beta_slow, 1e-3, 1e4, "Pairs that turn less often are fully stretched");
  add_factor("--yarn-attn-factor", rope.attention_factor, 1e-3, 1e3, "Multiplies YaRN's amplitude");
}

}  // namespace

void add_model(CLI::App& app, ModelChoice& model, std::vector<std::string>* paths) {
  const std::string help = "A GGUF file, or any shard of one";
  const auto read = [&model, paths](const std::vector<std::string>& lists) {
    *paths = split_paths(lists);
    if (!paths->empty()) model.path = paths->front();
  };
  CLI::Option* file =
      paths == nullptr ? app.add_option("-m,--model", model.path, help)
                       : as_list(app.add_option_function<std::vector<std::string>>("-m,--model", read, help))
                             ->delimiter('\0');
  app.add_option("--hf-repo", model.hub_name, "(-hf) A model on Hugging Face, fetched on first use")
      ->type_name("REPO[:QUANT]")
      ->excludes(file->type_name("FILE"));
  const auto choose_file = [&model](const std::string& name) {
    if (model.hub_name.empty()) throw Error("--hf-file names a file in no repository; add -hf REPO");
    model.hub_name = model.hub_name.substr(0, model.hub_name.find(':')) + ':' + name;
  };
  app.add_option_function<std::string>("--hf-file", choose_file, "(-hff) The same as -hf REPO:PATH")
      ->type_name("PATH")
      ->excludes(file);
}

void add_threads_and_steps(CLI::App& app, ModelOptions& engine) {
  add_number(app, "-t,--threads", engine.threads, 0, kMostThreads, kThreadsHelp)
      ->transform(minus_one_as("0"));
  add_number(app, "--ubatch-size", engine.step_tokens, 1, kMostStepTokens, kStepHelp)->default_str("");
}

void add_gpu(CLI::App& app, coordinator::GpuOptions& gpu) {
  using enum coordinator::Streaming;
  add_number(
      app, "--n-gpu-layers,--gpu-layers", gpu.layers, coordinator::GpuOptions::kAutoLayers, INT32_MAX,
      "(-ngl) Run the last N layers and the output on NVIDIA GPUs; auto is as many as fit, all or -1 is "
      "every layer, and 0 uses no GPU")
      ->transform([](const std::string& text) {
        return text == "auto"  ? std::to_string(coordinator::GpuOptions::kAutoLayers)
               : text == "all" ? "-1"
                               : text;
      })
      ->default_str("auto");
  app.add_flag("--cpu-moe", gpu.all_experts_on_cpus, "(-cmoe) Keep all routed experts with the CPUs");
  add_number(app, "--n-cpu-moe", gpu.expert_layers_on_cpus, 0, INT32_MAX,
             "(-ncmoe) Keep those of the first N layers with the CPUs, and the others on the GPU")
      ->default_str("");
  app.add_option_function<std::vector<std::string>>(
         "--override-tensor",
         [&](const std::vector<std::string>& lists) { gpu.overrides = parse_overrides(lists); },
         "(-ot) Place the experts whose tensors match; a list with commas")
      ->type_name("PATTERN=CPU|CUDAn")
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  as_list(app.add_option_function<std::vector<std::string>>(
              "--device", [&](const std::vector<std::string>& names) { gpu.cards = parse_cards(names); },
              "(-dev) The cards to use, in the order of their layers"))
      ->type_name("CUDAn|none");
  add_number(app, "--main-gpu", gpu.main_card, 0, INT32_MAX, "(-mg) Which of them -sm none uses");
  add_list(app, "--gpu-split", gpu.proportions, 0, 1e9,
           "Each card's share of the layers; by default that of the free memory")
      ->default_str("");
  add_number(app, "--gpu-memory", gpu.most_mebibytes, 0, INT32_MAX,
             "Use at most this many MiB of each card; 0 is all that is free");
  add_choice(app, "--stream-experts", gpu.streaming,
             {{"auto", kAuto}, {"always", kAlways}, {"never", kNever}},
             "Send experts from the CPUs to the GPU in large steps; auto is as far as that is faster");
  using coordinator::ExpertCaching;
  add_choice(
      app, "--expert-cache", gpu.caching,
      {{"auto", ExpertCaching::kAuto}, {"always", ExpertCaching::kAlways}, {"never", ExpertCaching::kNever}},
      "Fill a card with the experts that the text chooses most; auto leaves out layers that options keep "
      "with the CPUs, and never takes whole layers");
}

void add_observing(CLI::App& app, std::string& trace_file, std::string& report_file) {
  app.add_option("--trace", trace_file, "Write all ranks' phases for Perfetto, and log where the time goes")
      ->type_name("FILE");
  app.add_option("--report", report_file, "Write a page of results, with JSON and CSV beside it")
      ->type_name("FILE.html")
      ->check([](const std::string& name) {
        return std::string(name.ends_with(".html") ? "" : "its name must end in .html");
      });
}

void add_engine(CLI::App& app, LoadOptions& options, BenchOptions* sweep, bool lists_links) {
  ModelOptions& engine = options.engine;
  add_placement(app, engine, sweep);
  add_links(app, options.links, sweep != nullptr || lists_links);
  add_hosts(app, options.hosts);
  add_word(app, "--kernels", engine.kernels, "auto, amx, avx512-bf16, avx512, avx2 or portable")
      ->default_str("auto");
  add_cache_type(app, "--cache-type-k", engine.key_type, sweep != nullptr ? &sweep->key_types : nullptr,
                 "(-ctk) Cached keys and latents: f16, q8_0, bf16 or f32");
  add_cache_type(app, "--cache-type-v", engine.value_type, sweep != nullptr ? &sweep->value_types : nullptr,
                 "(-ctv) Cached values: f16, q8_0, bf16 or f32");
  const std::string batch_help = "A cap on -ub, as in llama.cpp";
  (sweep != nullptr ? add_list(app, "-b,--batch-size", sweep->batch_tokens, 1, UINT32_MAX, batch_help)
                    : add_number(app, "-b,--batch-size", engine.batch_tokens, 1, UINT32_MAX, batch_help))
      ->default_str("");
  add_rope(app, engine.rope);
}

}  // namespace numoe::launch
