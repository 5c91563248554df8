// How a rank gets its part of a model: it shakes hands, starts its threads, builds its Shard and reads the
// weights.

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/error.h"
#include "comm/link.h"
#include "engine/load/checksum.h"
#include "engine/model/gpu_needs.h"
#include "engine/model/shard.h"
#include "engine/planning/speeds.h"
#include "engine/protocol/messages.h"
#include "engine/rank/cards.h"
#include "engine/rank/handshake.h"
#include "engine/rank/rank.h"
#include "engine/rank/weight_sharing.h"

namespace numoe::engine {

/// Runs the phases of a survey or a load, which may fail on some ranks only. After each, the ranks gather
/// their reports, so an Error is thrown on every rank or on none.
class StartupPhases {
 public:
  StartupPhases(const comm::World& all_ranks, comm::Group& control) : world(all_ranks), control_(control) {}

  void run(FunctionRef<void()> phase) {
    try {
      phase();
    } catch (const std::exception& error) {
      own.set_error(error.what());
    }
    reports = control::all_gather(control_, own);
    for (size_t rank = 0; rank < reports.size(); ++rank) {
      if (reports[rank].error().empty()) continue;
      if (rank == 0) throw Error("{}", reports[rank].error());
      throw Error("rank {} on {}: {}", rank, world.host_of(rank), reports[rank].error());
    }
  }

  const comm::World& world;
  control::RankReport own;
  std::vector<control::RankReport> reports;

 private:
  comm::Group& control_;
};

namespace {

bool file_fits_beside_weights(const StartupPhases& phases) {
  const control::Resources& own = phases.own.resources();
  uint64_t bytes = 0;
  for (const control::RankReport& report : phases.reports)
    bytes += report.resources().host() == own.host() ? report.weight_bytes() : 0;
  return 2 * bytes < own.host_free_bytes();
}

/// Ranks that share a socket slow each other's single threads down, too.
void time_cores_in_turn(const Speedometer& meter, const control::Trials& trials, StartupPhases& phases) {
  control::Speeds& speeds = *phases.own.mutable_resources()->mutable_speeds();
  for (size_t rank = 0; rank < phases.world.size(); ++rank) {
    phases.run([&] {
      if (rank == phases.world.rank())
        speeds.set_core_bytes(std::max(speeds.core_bytes(), meter.core_bytes(trials)));
    });
  }
}

/// `hash_of` is given a host's ranks.
void require_on_every_host(const gguf::ModelFile& file, std::string_view kind_of_hash,
                           FunctionRef<uint64_t(Range)> hash_of, const StartupPhases& phases) {
  const uint64_t first = hash_of(phases.world.hosts()[0]);
  for (const Range host : phases.world.hosts()) {
    if (hash_of(host) == first) continue;
    throw Error(
        "'{}' has the {} {:016x} for rank {} on {}, but {:016x} on {}; copy the same file to every host",
        file.name(), kind_of_hash, hash_of(host), host.begin, phases.world.host_of(host.begin), first,
        phases.world.host_of(0));
  }
}

void require_equal_copies(const gguf::ModelFile& file, StartupPhases& phases, node::ThreadPool& pool) {
  phases.run([&] {
    const Pulse::Scope seeking_on_disk(pool.pulse(), Pulse::State::kResting);
    phases.own.mutable_file()->set_fingerprint(file.fingerprint());
    phases.own.mutable_file()->set_sizes_and_times(file.sizes_and_times());
  });
  require_on_every_host(
      file, "fingerprint", [&](Range host) { return phases.reports[host.begin].file().fingerprint(); },
      phases);
  const auto has_own_times = [&](const control::RankReport& report) {
    return report.file().sizes_and_times() == phases.own.file().sizes_and_times();
  };
  if (std::ranges::all_of(phases.reports, has_own_times)) return;

  // A fine-tuned or damaged copy may differ only between the fingerprint's samples.
  if (phases.world.rank() == 0) {
    spdlog::info(
        "the hosts' copies of '{}' have different modification times, so they are read whole to compare "
        "them; rsync -t or touch -d gives them the same",
        file.name());
  }
  phases.run([&] {
    const Range host = phases.world.neighbours();
    phases.own.mutable_file()->set_checksum_share(checksum_share(
        file, host.size(), phases.world.rank() - host.begin, pool, file_fits_beside_weights(phases)));
  });
  require_on_every_host(
      file, "checksum",
      [&](Range host) {
        uint64_t sum = 0;
        for (size_t rank = host.begin; rank < host.end; ++rank)
          sum += phases.reports[rank].file().checksum_share();
        return sum;
      },
      phases);
}

void require_one_version(const gguf::ModelFile& file, uint64_t coordinators_version, StartupPhases& phases,
                         node::ThreadPool& pool) {
  phases.run([&] { phases.own.mutable_file()->set_version(file.version()); });
  if (coordinators_version != 0 && coordinators_version != phases.reports[0].file().version())
    throw gguf::changed_while_loading(file.name());
  for (const Range host : phases.world.hosts()) {
    for (size_t rank = host.begin; rank < host.end; ++rank) {
      if (phases.reports[rank].file().version() == phases.reports[host.begin].file().version()) continue;
      throw Error("rank {} on {}: {}", rank, phases.world.host_of(rank),
                  gguf::changed_while_loading(file.name()).what());
    }
  }
  if (phases.world.hosts().size() > 1) require_equal_copies(file, phases, pool);
}

}  // namespace

Handshake Rank::start_threads(const control::Load& load, StartupPhases& phases) {
  drop_model();
  std::optional<Handshake> handshake;
  phases.run([&] {
    handshake = shake_hands(world_, control_, machine_, permitted_cpus_, load);
    *phases.own.mutable_resources() = handshake->resources;
    pool_.emplace(machine_, handshake->binding, pulse_);
  });
  // Only now that the rank is pinned does its outbox land on the right node.
  group_.emplace(world_, pulse_, comm::GroupOptions{.ranks_per_host = load.ranks_per_host()});
  group_->set_spin_time(pool_->spin_time());
  group_->emulate(control::emulated_link_of(load.link()));
  return std::move(handshake).value();
}

void Rank::load_shard(const control::Load& load, const Handshake& handshake, StartupPhases& phases) {
  std::optional<ModelFiles> files;
  std::optional<WeightSharing> sharing;
  phases.run([&] {
    const Pulse::Scope seeking_on_disk(pulse_, Pulse::State::kResting);
    files.emplace(gguf::ModelFile(load.model_path()), load);
    if (load.has_gpu() && world_.rank() == 0)
      cards_ = std::make_unique<Cards>(load, measure_gpu_needs(*files, load, group_->hosts()));
    const Shard::Owner owner{world_.rank(), group_->hosts(), handshake.binding.nodes,
                             cards_ ? cards_->all() : std::vector<backend::Accelerator*>(), true};
    shard_ = std::make_unique<Shard>(*files, load, owner);
    sharing.emplace(*shard_, *files, load, owner).attach();
    ShardMemory& memory = shard_->memory;
    if (cards_ && !cards_->pin(memory.scratch)) {
      throw Error("cannot pin {} of buffers for the GPU; free some memory, or lower -ub",
                  format_bytes(memory.scratch.allocated_bytes()));
    }
    transport_ = std::make_unique<backend::GroupTransport>(*group_);
    cpus_ = std::make_unique<backend::CpuBackend>(handshake.instruction_set.kernels, *pool_, *transport_,
                                                  memory.workspace, memory.scratch);
    phases.own.set_weight_bytes(memory.weight_bytes());
    phases.own.set_cache_bytes(memory.cache.allocated_bytes());
  });
  require_one_version(files->model, load.model_version(), phases, *pool_);
  if (files->draft) require_one_version(*files->draft, load.draft_version(), phases, *pool_);
  group_->add_channels(shard_->memory.workspace.box_bytes());
  ShardMemory& memory = shard_->memory;
  const Range first_host = group_->hosts()[0];
  phases.run([&] {
    const Pulse::Scope freeing_memory(pulse_, Pulse::State::kResting);
    sharing->free_stale();
  });
  phases.run([&] {
    sharing->create(*pool_, phases.own);
    shard_->read_weights(*pool_, file_fits_beside_weights(phases));
    sharing->finish(phases.own);
    files.reset();
    malloc_trim(0);  // The header held a whole tokenizer.
    phases.own.set_local_share(memory.weights.measure_local_share().value_or(-1));
    phases.own.set_binding_failure(memory.weights.binding_failure());
  });
  phases.own.clear_shared();
  phases.run([&] {
    const Pulse::Scope pinning(pulse_, Pulse::State::kResting);
    if (cards_) cards_->reach_experts(memory, std::span(phases.reports).first(first_host.end).subspan(1));
    if (!load.locks_weights()) return;
    const std::string failure = memory.weights.lock();
    phases.own.set_locking_failure(failure.empty() ? memory.vectors.lock() : failure);
  });
}

std::vector<control::RankReport> Rank::load_together(const control::Load& load) {
  StartupPhases phases(world_, control_);
  try {
    load_shard(load, start_threads(load, phases), phases);
  } catch (const Error&) {
    drop_model();
    throw;
  }
  used_cpus_.assign(phases.own.resources().cpus().begin(), phases.own.resources().cpus().end());
  energy_.emplace();
  steps_so_far_.Clear();
  is_loaded_ = true;
  return phases.reports;
}

std::vector<control::RankReport> Rank::survey_together(const control::Survey& survey) {
  StartupPhases phases(world_, control_);
  const Handshake handshake = start_threads(survey.load(), phases);
  if (survey.measures_link()) {
    const comm::Link link = comm::measure_link(*group_, *pool_);
    phases.run([&] {
      phases.own.set_link_latency(link.latency);
      phases.own.set_link_bytes_per_second(link.bytes_per_second);
    });
  }
  if (survey.has_trials()) {
    std::optional<Speedometer> meter;
    phases.run([&] { meter.emplace(*pool_, handshake.instruction_set.kernels, handshake.resources); });
    // The phase before lines the ranks up, so that they compete for memory as they do in a step.
    phases.run([&] { *phases.own.mutable_resources()->mutable_speeds() = meter->measure(survey.trials()); });
    if (world_.hosts().size() == 1 && phases.reports[0].resources().sockets() < 1)
      time_cores_in_turn(*meter, survey.trials(), phases);
  }
  if (survey.has_probe()) {
    const control::Probed probed = probe(survey.probe(), world_, control_, handshake, *pool_, *group_);
    phases.run([&] { *phases.own.mutable_probed() = probed; });
  }
  drop_model();
  return phases.reports;
}

}  // namespace numoe::engine
