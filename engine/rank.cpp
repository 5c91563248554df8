#include "engine/rank.h"

#include <optional>
#include <set>

#include "base/error.h"
#include "comm/messages.h"
#include "engine/shard.h"
#include "node/limits.h"

namespace numoe::engine {
namespace {

using control::RankReport;

constexpr size_t kControlSlotBytes = 16 * kKiB;

RankReport describe(const Agreement& agreement) {
  std::set<unsigned> cpus;
  for (const node::CpuList& thread : agreement.seat.threads) cpus.insert(thread.begin(), thread.end());
  RankReport report;
  report.set_host(agreement.host);
  report.mutable_cpus()->Add(cpus.begin(), cpus.end());
  report.mutable_nodes()->Add(agreement.seat.nodes.begin(), agreement.seat.nodes.end());
  report.set_threads(static_cast<uint32_t>(agreement.seat.threads.size()));
  report.set_shares_cpus(agreement.seat.shares_cpus);
  report.set_instruction_set(std::string(agreement.instruction_set.name));
  return report;
}

control::Move move_of(size_t sequence, const Snapshot& snapshot) {
  control::Move move;
  move.set_sequence(static_cast<uint32_t>(sequence));
  *move.mutable_extent() = snapshot.extent;
  return move;
}

bool file_fits_beside_weights(const Agreement& own, const std::vector<RankReport>& reports) {
  uint64_t bytes = 0;
  for (const RankReport& report : reports) bytes += report.host() == own.host ? report.weight_bytes() : 0;
  return 2 * bytes < node::read_available_memory();
}

void require_same_model(const control::Load& load, const std::vector<RankReport>& reports) {
  for (size_t rank = 1; rank < reports.size(); ++rank) {
    if (reports[rank].model_fingerprint() == reports[0].model_fingerprint()) continue;
    throw Error(
        "'{}' has the fingerprint {:016x} for rank {} on {}, but {:016x} on {}; copy the same file to every "
        "host",
        load.model_path(), reports[rank].model_fingerprint(), rank, reports[rank].host(),
        reports[0].model_fingerprint(), reports[0].host());
  }
}

void require_room(const control::Load& load, const Agreement& own, const std::vector<RankReport>& reports) {
  uint64_t bytes = 0;
  for (const RankReport& report : reports) {
    if (report.host() == own.host && std::ranges::equal(report.nodes(), own.seat.nodes))
      bytes += report.weight_bytes();
  }
  if (own.node_bytes == 0 || bytes <= own.node_bytes) return;
  throw Error(
      "'{}' puts {} of weights on NUMA node {}, which has {} in all; use more nodes or a smaller model",
      load.model_path(), format_bytes(bytes), fmt::join(own.seat.nodes, "+"), format_bytes(own.node_bytes));
}

}  // namespace

struct Rank::Loaded {
  std::optional<node::ThreadPool> pool;
  std::optional<comm::Group> group;
  std::optional<Shard> shard;
};

Rank::Rank(const comm::World& world)
    : world_(world),
      watchdog_(world, pulse_),
      permitted_cpus_(permitted_cpus(machine_)),
      control_(world, pulse_, {.slot_bytes = kControlSlotBytes}) {
  command_bytes_.reserve(kControlSlotBytes);
}

Rank::~Rank() = default;

Pulse::Scope Rank::send(control::Command command, const google::protobuf::MessageLite& message) {
  command_bytes_.assign(1, static_cast<char>(command));
  message.AppendToString(&command_bytes_);
  control_.broadcast(command_bytes_);
  return {pulse_, Pulse::State::kWorking};
}

std::vector<RankReport> Rank::load(const control::Load& load) {
  const Pulse::Scope working = send(control::LOAD, load);
  return load_together(load);
}

void Rank::unload() {
  const Pulse::Scope working = send(control::UNLOAD, control::Load());
  drop_model();
}

void Rank::drop_model() {
  const Pulse::Scope freeing_memory(pulse_, Pulse::State::kResting);
  loaded_.reset();
}

Shard& Rank::shard() {
  if (!loaded_) throw Error("no model is loaded");
  return *loaded_->shard;
}

Rows Rank::step(const control::Step& step) {
  shard().check(step);
  const Pulse::Scope working = send(control::STEP, step);
  return shard().run(step);
}

Snapshot Rank::save(size_t sequence, size_t first) {
  Snapshot snapshot = shard().snapshots().prepare(sequence, first);
  const control::Move move = move_of(sequence, snapshot);
  const Pulse::Scope working = send(control::SAVE, move);
  shard().snapshots().save(move, snapshot.rows);
  return snapshot;
}

void Rank::restore(size_t sequence, const Snapshot& snapshot) {
  shard().snapshots().check(sequence, snapshot);
  const control::Move move = move_of(sequence, snapshot);
  const Pulse::Scope working = send(control::RESTORE, move);
  shard().snapshots().restore(move, snapshot.rows);
}

control::Measurement Rank::measure(uint32_t read_streams) {
  shard();
  control::Measure request;
  request.set_read_streams(read_streams);
  const Pulse::Scope working = send(control::MEASURE, request);
  return measure_together(request);
}

control::Measurement Rank::measure_together(const control::Measure& request) {
  control::Measurement total;
  for (const control::Measurement& part : comm::all_gather(control_, shard().measure(request))) {
    total.set_weight_bytes_read(total.weight_bytes_read() + part.weight_bytes_read());
    total.set_bytes_per_second(total.bytes_per_second() + part.bytes_per_second());
  }
  return total;
}

void Rank::shut_down(int exit_status) {
  control::ShutDown message;
  message.set_exit_status(exit_status);
  const Pulse::Scope working = send(control::SHUT_DOWN, message);
}

int Rank::follow() {
  while (true) {
    control_.broadcast(command_bytes_);
    const auto command = static_cast<control::Command>(command_bytes_[0]);
    const std::string_view message = std::string_view(command_bytes_).substr(1);
    if (control::ShutDown last; command == control::SHUT_DOWN)
      return comm::parse(message, last).exit_status();
    obey(command, message);
  }
}

void Rank::obey(control::Command command, std::string_view message) {
  const Pulse::Scope working(pulse_, Pulse::State::kWorking);
  if (command == control::STEP) {
    shard().run(comm::parse(message, step_));
  } else if (control::Move move; command == control::SAVE) {
    shard().snapshots().save(comm::parse(message, move), {});
  } else if (command == control::RESTORE) {
    shard().snapshots().restore(comm::parse(message, move), {});
  } else if (control::Measure request; command == control::MEASURE) {
    measure_together(comm::parse(message, request));
  } else if (command == control::UNLOAD) {
    drop_model();
  } else {
    try {
      control::Load load;
      load_together(comm::parse(message, load));
    } catch (const Error&) {
      // The coordinator has the same error, and reports it.
    }
  }
}

std::vector<RankReport> Rank::load_together(const control::Load& load) {
  drop_model();
  control_.set_spin_time(kSpinOnSharedCpu);
  const Agreement agreement = shake_hands(world_, control_, machine_, permitted_cpus_, load);
  RankReport report = describe(agreement);
  auto loaded = std::make_unique<Loaded>();

  do_stage(report, [&] { loaded->pool.emplace(machine_, agreement.seat, pulse_); });
  // Only now that the rank is pinned does its outbox land on the right node.
  loaded->group.emplace(world_, pulse_, comm::GroupOptions{.ranks_per_host = load.ranks_per_host()});
  loaded->group->set_spin_time(loaded->pool->spin_time());
  std::vector<RankReport> reports = do_stage(report, [&] {
    const Pulse::Scope seeking_on_disk(pulse_, Pulse::State::kResting);
    loaded->shard.emplace(load, agreement, *loaded->pool, *loaded->group);
    report.set_weight_bytes(loaded->shard->weight_memory().allocated_bytes());
    if (world_.size() > 1) report.set_model_fingerprint(loaded->shard->model_fingerprint());
    report.set_cache_bytes(loaded->shard->cache_memory().allocated_bytes());
  });
  require_same_model(load, reports);
  const bool keep_file_cached = file_fits_beside_weights(agreement, reports);
  do_stage(report, [&] { require_room(load, agreement, reports); });
  reports = do_stage(report, [&] {
    loaded->shard->read_weights(keep_file_cached);
    const node::Arena& memory = loaded->shard->weight_memory();
    report.set_local_share(memory.measure_local_share().value_or(-1));
    report.set_binding_failure(memory.binding_failure());
  });

  control_.set_spin_time(loaded->pool->spin_time());
  loaded_ = std::move(loaded);
  return reports;
}

/// Runs something that may fail on some ranks only, and makes all of them throw the first failure.
std::vector<RankReport> Rank::do_stage(RankReport& report, FunctionRef<void()> stage) {
  try {
    stage();
  } catch (const std::exception& error) {
    report.set_error(error.what());
  }
  std::vector<RankReport> reports = comm::all_gather(control_, report);
  for (size_t rank = 0; rank < reports.size(); ++rank) {
    if (reports[rank].error().empty()) continue;
    if (rank == 0) throw Error("{}", reports[rank].error());
    throw Error("rank {} on {}: {}", rank, reports[rank].host(), reports[rank].error());
  }
  return reports;
}

}  // namespace numoe::engine
