#include "coordinator/loading/loading.h"

#include <spdlog/spdlog.h>

#include <cmath>

#include "base/error.h"
#include "coordinator/loading/hardware.h"
#include "engine/load/keys.h"
#include "engine/protocol/messages.h"

namespace numoe::coordinator {
namespace {

/// As a GGUF file spells it.
std::string scaling_of(const engine::Keys& keys, RopeScaling wanted) {
  if (wanted == RopeScaling::kAsInFile) return keys.text("rope.scaling.type", "linear");
  if (wanted == RopeScaling::kNone) return "none";
  return wanted == RopeScaling::kYarn ? "yarn" : "linear";
}

/// Turns the options into keys that replace the file's. Throws an Error for one that would have no effect.
void add_rope_overrides(const engine::Keys& keys, const RopeOptions& options, control::Load& load) {
  const std::string scaling = scaling_of(keys, options.scaling);
  const bool sets_scaling = options.scaling != RopeScaling::kAsInFile;
  const bool tunes_yarn = options.original_context != 0 || options.beta_fast != 0 || options.beta_slow != 0 ||
                          options.attention_factor != 0;
  if (tunes_yarn && scaling != "yarn")
    throw Error("the --yarn options do nothing without YaRN; add --rope-scaling yarn");
  if (options.factor() != 0 && scaling == "none")
    throw Error("a RoPE scale does nothing while RoPE scaling is 'none'; give --rope-scaling yarn or linear");
  if (sets_scaling && scaling != "none" && options.factor() == 0 && !keys.has("rope.scaling.factor"))
    throw Error("--rope-scaling {} needs a factor, and the model names none; add --rope-scale N", scaling);
  const auto add = [&](const char* name) {
    control::KeyOverride* key = load.add_overrides();
    key->set_key(keys.architecture() + ".rope." + name);
    return key;
  };
  if (sets_scaling) add("scaling.type")->set_text(scaling);
  if (options.original_context != 0)
    add("scaling.original_context_length")->set_integer(options.original_context);
  for (const auto& [name, value] : {std::pair{"freq_base", options.base},
                                    {"scaling.factor", options.factor()},
                                    {"scaling.yarn_beta_fast", options.beta_fast},
                                    {"scaling.yarn_beta_slow", options.beta_slow},
                                    {"scaling.attn_factor", options.attention_factor}}) {
    if (value != 0) add(name)->set_real(value);
  }
}

}  // namespace

size_t choose_context(const gguf::ModelFile& file, const ModelOptions& options) {
  const RopeOptions& rope = options.rope;
  const engine::Keys keys(file.metadata());
  size_t longest = keys.size("context_length");
  if (rope.factor() != 0 || rope.scaling == RopeScaling::kNone) {
    const size_t original = rope.original_context != 0
                                ? rope.original_context
                                : keys.size("rope.scaling.original_context_length", longest);
    const double stretched = static_cast<double>(original) * std::max(1.0, rope.factor());
    longest = static_cast<size_t>(std::min<double>(stretched, kMostPositions));
  }
  if (options.context > longest)
    spdlog::warn("the model is made for a context of {}, so text beyond that will be poor", longest);
  return options.context != 0 ? options.context : longest;
}

control::Load outline_ranks(const ModelOptions& options) {
  constexpr uint32_t kCpuStepTokens = 512;
  control::Load load;
  load.set_threads_per_host(options.threads);
  load.set_ranks_per_host(options.ranks_per_host);
  if (const std::optional<LinkOptions>& link = options.link)
    *load.mutable_link() = control::message_of({link->latency, link->jitter, link->bytes_per_second});
  load.mutable_numa_nodes()->Add(options.numa_nodes.begin(), options.numa_nodes.end());
  load.set_locks_weights(options.locks_weights);
  load.set_keeps_weights(options.keeps_weights);
  load.set_instruction_set(options.kernels);
  load.set_context(options.context);
  load.set_least_context(options.least_context != 0 ? options.least_context : options.context);
  load.set_max_sequences(options.slots);
  load.set_max_step_tokens(
      std::min(options.step_tokens != 0 ? options.step_tokens : kCpuStepTokens, options.batch_tokens));
  load.set_max_step_outputs(options.scored_tokens == kEveryToken ? 0 : options.slots + options.scored_tokens);
  load.set_key_type(static_cast<control::CacheTypeId>(options.key_type));
  load.set_value_type(static_cast<control::CacheTypeId>(options.value_type));
  return load;
}

control::Load outline_load(const gguf::ModelFile& file, const ModelOptions& options) {
  control::Load load = outline_ranks(options);
  if (options.context == 0) load.set_context(choose_context(file, options));
  if (load.least_context() == 0) load.set_least_context(std::min<size_t>(load.context(), kLeastAnswerTokens));
  load.set_model_path(file.name());
  load.set_model_version(file.version());
  add_rope_overrides(engine::Keys(file.metadata()), options.rope, load);
  add_drafter(file, options.speculation, load);
  return load;
}

std::vector<engine::Proposal> propose_placements(const engine::ModelFiles& files, control::Load load,
                                                 const ModelOptions& options,
                                                 const engine::Hardware& surveyed,
                                                 const std::optional<engine::Hardware>& measured) {
  const bool calibrates = measured && needs_calibration(files.model, options, surveyed);
  const engine::Hardware hardware =
      with_emulation(calibrates ? calibrated(surveyed, *measured) : surveyed, load);
  if (options.attention != AttentionSplit::kAuto)
    load.set_attention_on_coordinator(options.attention == AttentionSplit::kCoordinator);
  if (options.experts != ExpertSplit::kAuto) load.set_whole_experts(options.experts == ExpertSplit::kWhole);
  if (options.split_mode != SplitMode::kAuto)
    load.set_split_by_layer(options.split_mode == SplitMode::kLayer);
  load.mutable_proportions()->Assign(options.proportions.begin(), options.proportions.end());
  if (!options.proportions.empty() && options.proportions.size() != hardware.ranks.size()) {
    throw Error("--tensor-split has {} numbers, but there are {} ranks; give one for each, or leave it out",
                options.proportions.size(), hardware.ranks.size());
  }
  if (!options.proportions.empty() && std::ranges::max(options.proportions) == 0)
    throw Error("--tensor-split gives no rank anything; make a number above 0");
  if (load.split_by_layer() && hardware.hosts.size() == 1)
    spdlog::warn("--split-mode layer does nothing on one host, whose sockets always share every layer");
  else if (load.split_by_layer() && load.has_gpu())
    throw Error("--split-mode layer does not work with a GPU yet; leave it out, or give -ngl 0");
  std::vector<engine::Proposal> proposals = engine::propose(files, load, hardware);
  const bool can_drop_drafter = load.drafter() != control::NO_DRAFTER && options.speculation.is_automatic();
  if (proposals[0].shortage.empty() || !can_drop_drafter) return proposals;
  load.clear_drafter();
  proposals = engine::propose(files, load, hardware);
  if (proposals[0].shortage.empty()) spdlog::warn("drafting without the MTP block, for lack of memory");
  return proposals;
}

void warn_of_idle_cores(const engine::ModelFiles& files, const engine::Proposal& chosen,
                        const engine::Hardware& hardware) {
  engine::Hardware full = hardware;
  uint32_t idle = 0;
  for (control::Resources& rank : full.ranks) {
    const control::Speeds before = engine::usual_speeds(rank);
    idle += rank.idle_cores();
    rank.set_threads(rank.threads() + rank.idle_cores());
    rank.set_cores(rank.cores() + rank.idle_cores());
    const control::Speeds after = engine::usual_speeds(rank);
    control::Speeds& speeds = *rank.mutable_speeds();
    speeds.set_bytes(speeds.bytes() * after.bytes() / before.bytes());
    speeds.set_multiply_adds(speeds.multiply_adds() * after.multiply_adds() / before.multiply_adds());
  }
  if (idle == 0) return;
  std::string cost;
  if (!chosen.load.has_gpu()) {
    const engine::Forecast own = engine::forecast(files, chosen.load, hardware, {});
    const engine::Forecast best = engine::forecast(files, chosen.load, full, {});
    const auto loss = [](double least, double seconds) {
      return std::lround(100 * std::max(0.0, 1 - least / seconds));
    };
    const long of_prefill = loss(best.prompt_seconds, own.prompt_seconds);
    const long of_decode = loss(best.decode.seconds, own.decode.seconds);
    if (of_prefill + of_decode == 0) return;
    cost = fmt::format(", which is forecast to cost {}% of prefill and {}% of decode", of_prefill, of_decode);
  }
  spdlog::warn("-t {} leaves {} core{} idle{}; leave -t out to use all", chosen.load.threads_per_host(), idle,
               idle == 1 ? "" : "s", cost);
}

std::string describe_shortage(const engine::Proposal& proposal) {
  return fmt::format(
      "the model needs {}; free some memory, lower -c or -ub, leave a full node out with --numa-nodes, or "
      "use a smaller model",
      proposal.shortage);
}

}  // namespace numoe::coordinator
