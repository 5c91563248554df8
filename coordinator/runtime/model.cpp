#include "coordinator/runtime/model.h"

#include <spdlog/spdlog.h>

#include <utility>

#include "comm/fabric.h"
#include "coordinator/loading/hardware.h"
#include "coordinator/loading/loading.h"
#include "coordinator/runtime/model_state.h"
#include "engine/families/families.h"
#include "engine/protocol/messages.h"

namespace numoe::coordinator {
namespace {

/// Files store a whole number as an integer or as a float. NaN if it is neither.
double sampling_number(const gguf::Metadata& metadata, const std::string& key) {
  if (metadata.has<int64_t>(key)) return static_cast<double>(metadata.get<int64_t>(key));
  return metadata.has<double>(key) ? metadata.get<double>(key) : NAN;
}

void log_hardware(const Ranks& ranks, const control::Load& load, const engine::Hardware& hardware) {
  if (load.has_link() && hardware.hosts.size() == 1)
    spdlog::warn("the emulated link does nothing with one host; add --ranks, or lower --ranks-per-host");
  else if (load.has_link())
    spdlog::info("emulating a link of {} between {} hosts",
                 describe_link(control::emulated_link_of(load.link())), hardware.hosts.size());
  warn_of_shortfalls(hardware);
  const uint32_t threads = load.threads_per_host();
  if (const size_t neighbours = ranks.hosts()[0].size(); threads != 0 && threads < neighbours)
    spdlog::warn("-t {} is fewer than the host's {} ranks, so each has one thread", threads, neighbours);
  if (ranks.hosts().size() > 1) {
    spdlog::info("{} hosts, joined by {}: a gather takes {:.0f} µs, and moves {:.2f} GB/s",
                 ranks.hosts().size(), comm::describe_fabric_in_use(), hardware.between_hosts.latency * 1e6,
                 hardware.between_hosts.bytes_per_second / 1e9);
  }
}

std::string describe_memory(const control::RankReport& report) {
  const std::string size = format_bytes(report.weight_bytes());
  if (report.resources().nodes().empty()) return size + " of weights on no node in particular";
  const std::string measured = report.local_share() < 0
                                   ? "not measured"
                                   : fmt::format("{:.1f}% measured there", 100 * report.local_share());
  return fmt::format("{} of weights on node {} ({})", size,
                     node::format_list(control::as_span(report.resources().nodes())), measured);
}

void log_ranks(const ModelState& model, const engine::Forecast& forecast) {
  for (size_t rank = 0; rank < model.reports.size(); ++rank) {
    const control::RankReport& report = model.reports[rank];
    const control::Resources& own = report.resources();
    spdlog::info(
        "rank {} on {}: {} thread{} on CPU {}, {}{}, up to {} of cache", rank, own.host(), own.threads(),
        own.threads() == 1 ? "" : "s", node::format_list(control::as_span(own.cpus())),
        model.load.teams() > 1 ? fmt::format("layers {}, ", format_range(forecast.ranks[rank].layers)) : "",
        describe_memory(report), format_bytes(report.cache_bytes()));
  }
}

void warn_of_refusals(const std::vector<control::RankReport>& reports) {
  const auto unbound =
      std::ranges::find_if(reports, [](const auto& own) { return !own.binding_failure().empty(); });
  if (unbound != reports.end()) {
    spdlog::warn(
        "memory on {} is not bound to its node ({}), so a full node may spill to others; allow mbind, in "
        "Docker with --cap-add SYS_NICE",
        unbound->resources().host(), unbound->binding_failure());
  }
  if (std::ranges::any_of(reports, &control::RankReport::has_small_pages))
    spdlog::warn(
        "some shared weights got no huge pages, which slows decode; before Linux 6.1, write advise to "
        "/sys/kernel/mm/transparent_hugepage/shmem_enabled");
  const auto unlocked =
      std::ranges::find_if(reports, [](const auto& own) { return !own.locking_failure().empty(); });
  if (unlocked != reports.end()) {
    spdlog::warn(
        "--mlock cannot lock {} on {} ({}), so weights may be swapped out; set ulimit -l unlimited, in "
        "Docker with --ulimit memlock=-1",
        format_bytes(unlocked->weight_bytes()), unlocked->resources().host(), unlocked->locking_failure());
  }
}

size_t choose_cache_bytes(const ModelState& model, const comm::Hosts& hosts, int64_t wanted_mebibytes) {
  if (wanted_mebibytes >= 0) return static_cast<size_t>(wanted_mebibytes) * kMiB;
  const size_t before_load = model.reports[0].resources().host_free_bytes();
  size_t spare = before_load;
  for (size_t rank = 0; rank < hosts[0].end; ++rank)
    spare -= std::min<size_t>(spare, model.reports[rank].weight_bytes() + model.reports[rank].cache_bytes());
  // A context that was cut to fit leaves nothing, but it is seldom full, and checkpoints need some room.
  return std::max(spare / 4, before_load / 50);
}

/// The command line has narrower limits of its own, but a program may give anything.
void require_sound(const ModelOptions& options) {
  if (options.slots == 0) throw Error("the options give the model no slot; give it at least one");
  if (options.batch_tokens == 0) throw Error("the options allow no token in a batch; raise batch_tokens");
  if (options.context > kMostPositions)
    throw Error("a context of {} is above the limit; give at most {}", options.context, kMostPositions);
  if (!std::ranges::all_of(options.proportions,
                           [](double share) { return std::isfinite(share) && share >= 0; }))
    throw Error("a rank's proportion is negative or not finite; give numbers from 0 up");
}

void load_on_ranks(Ranks& ranks, const ModelOptions& options, ModelState& model) {
  const gguf::ModelFile& file = model.file;
  control::Load load = outline_load(file, options);
  spdlog::info("{}: {}, {:.2f} B parameters, {}", file.name(), engine::Keys(file.metadata()).architecture(),
               static_cast<double>(file.parameter_count()) / 1e9, format_bytes(file.weight_bytes()));
  const Stopwatch clock;
  engine::Hardware real = survey_hardware(ranks, load);
  apply_probe(options, real);
  if (needs_calibration(file, options, real)) real = calibrated(real, survey_hardware(ranks, load, &file));
  log_hardware(ranks, load, with_emulation(real, load));

  const engine::ModelFiles headers(file, load);
  add_gpu(headers, options, real, load);
  if (load.has_gpu()) {
    for (const std::string& line : describe_cards(load, engine::measure_gpu_needs(headers, load, real.hosts)))
      spdlog::info("{}", line);
  }
  const engine::Proposal chosen = propose_placements(headers, load, options, real)[0];
  if (!chosen.shortage.empty()) throw Error("{}", describe_shortage(chosen));
  if (chosen.load.context() < load.context())
    spdlog::warn("the context is {} tokens, not {}, for lack of memory; -ctk q8_0 -ctv q8_0 fits more{}",
                 chosen.load.context(), load.context(),
                 chosen.load.drafter() != control::NO_DRAFTER ? ", as does --spec-type ngram" : "");

  if (std::exchange(model.warns_of_idle_cores, false))
    warn_of_idle_cores(headers, chosen, with_emulation(real, load));
  if (const size_t used = ranks_in_use(chosen.load); used < ranks.rank_count() && options.proportions.empty())
    spdlog::info("the model is forecast to be fastest on {} of the {} ranks; --attention sharded uses all",
                 used, ranks.rank_count());

  model.reports = ranks.load(chosen.load);
  model.load = chosen.load;
  model.hardware = real;
  spdlog::info("loaded in {:.1f} s: {} rank{}, attention {}, experts {}{}, {} kernels", clock.seconds(),
               ranks.rank_count(), ranks.rank_count() == 1 ? "" : "s", attention_of(model.load),
               experts_of(model.load),
               real.hosts.size() > 1 ? fmt::format(", split mode {}", split_mode_of(model.load)) : "",
               model.reports[0].resources().instruction_set());
  log_ranks(model, chosen.forecast);
  if (options.keeps_weights) {
    spdlog::info("{} of {} ranks found their weights kept; they stay in memory until numoe weights free",
                 std::ranges::count_if(model.reports, &control::RankReport::found_kept_weights),
                 model.reports.size());
  }
  log_drafter(options.speculation, model.load);
  warn_of_refusals(model.reports);
  if (options.caches_prompts)
    model.cache_bytes = choose_cache_bytes(model, ranks.hosts(), options.cache_mebibytes);
  model.scheduler.emplace(ranks, model.load, model.vocabulary_size(), model.cache_bytes, options.speculation);
}

}  // namespace

Model::Model(const std::filesystem::path& path) : state_(std::make_unique<ModelState>(path)) {}

Model::~Model() {
  try {
    stop();
  } catch (const std::exception& error) {
    // A callback has destroyed its own model, whose thread it runs on.
    spdlog::critical("{}", error.what());
    std::terminate();
  }
}

const Tokenizer& Model::tokenizer() const {
  const std::scoped_lock lock(state_->tokenizer_mutex);
  if (state_->tokenizer) return *state_->tokenizer;
  const gguf::ModelFile& file = state_->file;
  // First, since an unknown family often has an unknown tokenizer too, and is the better reason.
  engine::require_known_family(file);
  auto made = std::make_unique<const Tokenizer>(file.metadata());
  // The tokenizer indexes logits, and logits index the tokenizer.
  if (file.tensors().contains("token_embd.weight") && state_->vocabulary_size() != made->size()) {
    throw Error(
        "'{}': tensor 'token_embd.weight' has {} rows, but the tokenizer has {} tokens; download or convert "
        "the model again",
        file.name(), state_->vocabulary_size(), made->size());
  }
  return *(state_->tokenizer = std::move(made));
}

std::vector<Token> Model::encode(std::string_view text) const { return tokenizer().encode(text); }

SamplingOptions Model::recommended_sampling(SamplingOptions sampling,
                                            const std::set<std::string>& fixed) const {
  const gguf::Metadata& metadata = state_->file.metadata();
  const std::string prefix = "general.sampling.";
  std::vector<std::string> taken;
  const auto take = [&]<typename Value>(const SamplingNumber& number, Value& into) {
    if (!metadata.has(prefix + number.key) || fixed.contains(number.key)) return;
    const double value = sampling_number(metadata, prefix + number.key);
    if (!(value >= number.least && value <= number.most))
      return spdlog::warn("the file's {}{} is not from {} to {}, so it stays {}", prefix, number.key,
                          number.least, number.most, into);
    into = static_cast<Value>(std::is_unsigned_v<Value> ? std::max(value, 0.0) : value);
    taken.push_back(fmt::format("{} {}", number.key, into));
  };
  for_each_number(sampling, take);
  if (!taken.empty()) spdlog::info("sampling as the file recommends: {}", fmt::join(taken, ", "));
  if (metadata.has(prefix + "sequence"))
    spdlog::info("the file's {}sequence does nothing here: samplers always apply in one order", prefix);
  return sampling;
}

void Model::load(Ranks& ranks, const ModelOptions& options) {
  require_sound(options);
  stop();
  if (ranks.is_claimed.exchange(true))
    throw Error("the ranks hold another model; stop or destroy that one first");
  state_->ranks = &ranks;
  std::promise<void> loading;
  std::future<void> loaded = loading.get_future();
  state_->thread = std::async(std::launch::async, [&, loading = std::move(loading)]() mutable {
    ModelState::running_here = state_.get();
    try {
      load_on_ranks(ranks, options, *state_);
    } catch (const std::exception&) {
      std::exchange(state_->ranks, nullptr)->is_claimed = false;
      return loading.set_exception(std::current_exception());
    }
    loading.set_value();
    try {
      state_->scheduler->run();
    } catch (const std::exception& error) {
      state_->scheduler->stop(error.what());
      throw;
    }
  });
  loaded.get();
}

void Model::stop() {
  state_->require_other_thread();
  if (state_->scheduler) state_->scheduler->stop("the model was stopped; load it again");
  if (state_->thread.valid()) state_->thread.wait();
  state_->scheduler.reset();
  state_->cache_bytes.reset();
  if (state_->ranks != nullptr) std::exchange(state_->ranks, nullptr)->is_claimed = false;
}

size_t Model::context() const { return state_->load.context(); }

}  // namespace numoe::coordinator
