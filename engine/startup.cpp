#include "engine/startup.h"

#include "base/error.h"
#include "comm/link.h"
#include "comm/messages.h"
#include "engine/forecast/speeds.h"
#include "engine/probe.h"

namespace numoe::engine {

Startup::Startup(const Means& means, const control::Load& load) : means_(means), load_(load) {
  do_stage([&] {
    agreement_ = shake_hands(means_.world, means_.control, means_.machine, means_.permitted_cpus, load_);
    *own_.mutable_resources() = agreement_->resources;
    crew_->pool.emplace(means_.machine, agreement_->seat, means_.pulse);
  });
  // Only now that the rank is pinned does its outbox land on the right node.
  crew_->group.emplace(means_.world, means_.pulse,
                       comm::GroupOptions{agreement_->slot_bytes, load_.ranks_per_host()});
  crew_->group->set_spin_time(crew_->pool->spin_time());
  crew_->group->emulate(comm::emulated_link_of(load_.link()));
}

void Startup::probe(const control::Probe& request) {
  const control::Probed probed = engine::probe(request, means_, *agreement_, *crew_);
  do_stage([&] { *own_.mutable_probed() = probed; });
}

void Startup::measure_link() {
  const comm::Link link = comm::measure_link(*crew_->group, *crew_->pool);
  do_stage([&] {
    own_.set_link_latency(link.latency);
    own_.set_link_bytes_per_second(link.bytes_per_second);
  });
}

void Startup::measure_speeds(const control::Trials& trials) {
  std::optional<Speedometer> meter;
  do_stage([&] { meter.emplace(*crew_->pool, agreement_->instruction_set.kernels, agreement_->resources); });
  // The stage before lines the ranks up, so that they compete for memory as they do in a step.
  do_stage([&] { *own_.mutable_resources()->mutable_speeds() = meter->measure(trials); });
}

std::unique_ptr<Crew> Startup::load_model() {
  std::optional<Shard>& shard = crew_->shard;
  do_stage([&] {
    const Pulse::Scope seeking_on_disk(means_.pulse, Pulse::State::kResting);
    shard.emplace(load_, *agreement_, *crew_->pool, *crew_->group);
    own_.set_weight_bytes(shard->weight_memory().allocated_bytes());
    own_.set_cache_bytes(shard->cache_memory().allocated_bytes());
    if (means_.world.hosts().size() == 1) return;
    own_.set_model_fingerprint(shard->model_fingerprint());
    own_.set_draft_fingerprint(shard->draft_fingerprint());
  });
  require_same_file(load_.model_path(), &control::RankReport::model_fingerprint);
  require_same_file(load_.draft_path(), &control::RankReport::draft_fingerprint);
  do_stage([&] {
    shard->read_weights(file_fits_beside_weights());
    const node::Arena& memory = shard->weight_memory();
    own_.set_local_share(memory.measure_local_share().value_or(-1));
    own_.set_binding_failure(memory.binding_failure());
    const Pulse::Scope locking(means_.pulse, Pulse::State::kResting);
    if (load_.locks_weights()) own_.set_locking_failure(memory.lock());
  });
  return std::move(crew_);
}

void Startup::do_stage(FunctionRef<void()> stage) {
  try {
    stage();
  } catch (const std::exception& error) {
    own_.set_error(error.what());
  }
  reports_ = comm::all_gather(means_.control, own_);
  for (size_t rank = 0; rank < reports_.size(); ++rank) {
    if (reports_[rank].error().empty()) continue;
    if (rank == 0) throw Error("{}", reports_[rank].error());
    throw Error("rank {} on {}: {}", rank, means_.world.host_of(rank), reports_[rank].error());
  }
}

void Startup::require_same_file(const std::string& path, Fingerprint fingerprint) const {
  for (size_t rank = 1; rank < reports_.size(); ++rank) {
    if ((reports_[rank].*fingerprint)() == (reports_[0].*fingerprint)()) continue;
    throw Error(
        "'{}' has the fingerprint {:016x} for rank {} on {}, but {:016x} on {}; copy the same file to every "
        "host",
        path, (reports_[rank].*fingerprint)(), rank, means_.world.host_of(rank), (reports_[0].*fingerprint)(),
        means_.world.host_of(0));
  }
}

bool Startup::file_fits_beside_weights() const {
  uint64_t bytes = 0;
  for (const control::RankReport& report : reports_)
    bytes += report.resources().host() == own_.resources().host() ? report.weight_bytes() : 0;
  return 2 * bytes < own_.resources().host_free_bytes();
}

}  // namespace numoe::engine
