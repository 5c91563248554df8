#include "engine/rank/rank.h"

#include <unistd.h>

#include <fstream>
#include <tuple>

#include "base/error.h"
#include "base/stopwatch.h"
#include "comm/timing.h"
#include "engine/model/shard.h"
#include "engine/planning/hardware.h"
#include "engine/planning/speeds.h"
#include "engine/protocol/messages.h"
#include "engine/rank/cards.h"
#include "engine/rank/handshake.h"
#include "node/lost_time.h"

namespace numoe::engine {
namespace {

using control::RankReport;

constexpr size_t kControlRoundBytes = 16 * kKiB;

control::Move move_of(size_t sequence, const Snapshot& snapshot) {
  control::Move move;
  move.set_sequence(static_cast<uint32_t>(sequence));
  *move.mutable_extent() = snapshot.extent;
  return move;
}

size_t resident_bytes() {
  size_t mapped_pages = 0;
  size_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * static_cast<size_t>(getpagesize());
}

}  // namespace

Rank::Rank(const comm::World& world)
    : world_(world),
      watchdog_(world, pulse_),
      permitted_cpus_(permitted_cpus(machine_)),
      control_(world, pulse_, {.round_bytes = kControlRoundBytes}) {
  command_bytes_.reserve(kControlRoundBytes);
}

Rank::~Rank() { drop_model(); }

// A model's own group knows its hosts and its threads, so commands pipeline and spin as its exchanges do.
comm::Group& Rank::commands() { return is_loaded_ ? *group_ : control_; }

Pulse::Scope Rank::send(control::Command command, const google::protobuf::MessageLite& message) {
  command_bytes_.assign(1, static_cast<char>(command));
  std::ignore = message.AppendToString(&command_bytes_);  // It fails only beyond 2 GiB.
  commands().broadcast(command_bytes_);
  return {pulse_, Pulse::State::kWorking};
}

std::vector<RankReport> Rank::load(const control::Load& load) {
  const Pulse::Scope working = send(control::LOAD, load);
  return load_together(load);
}

std::vector<RankReport> Rank::survey(const control::Survey& survey) {
  const Pulse::Scope working = send(control::SURVEY, survey);
  return survey_together(survey);
}

void Rank::drop_model() {
  const Pulse::Scope freeing_memory(pulse_, Pulse::State::kResting);
  is_loaded_ = false;
  observer_.reset();
  cpus_.reset();
  transport_.reset();
  cards_.reset();  // They have pinned the shard's memory.
  shard_.reset();
  group_.reset();
  pool_.reset();
}

Shard& Rank::shard() {
  if (!is_loaded_) throw Error("no model is loaded");
  return *shard_;
}

Snapshots Rank::snapshots() { return {shard().caches, shard_->pages, *group_, *pool_}; }

Rows Rank::run(const control::Step& step) {
  const Stopwatch clock;
  const size_t barriers = pool_->barriers();
  const Rows logits = shard().run(step, *cpus_, observer_.get());
  const backend::Expense spent = std::exchange(cpus_->exchanges().expense, {});
  steps_so_far_.set_compute_seconds(steps_so_far_.compute_seconds() + clock.seconds() - spent.seconds);
  steps_so_far_.set_waiting_seconds(steps_so_far_.waiting_seconds() + spent.seconds);
  steps_so_far_.set_bytes_sent(steps_so_far_.bytes_sent() + spent.bytes_sent);
  steps_so_far_.set_bytes_received(steps_so_far_.bytes_received() + spent.bytes_received);
  steps_so_far_.set_barriers(steps_so_far_.barriers() + pool_->barriers() - barriers);
  return logits;
}

Rows Rank::step(const control::Step& step) {
  shard().check(step);
  const Pulse::Scope working = send(control::STEP, step);
  return run(step);
}

Snapshot Rank::save(size_t sequence, size_t first) {
  return fill(sequence, snapshots().prepare(sequence, first));
}

Snapshot Rank::save_pages(size_t sequence, Range positions) {
  return fill(sequence, snapshots().prepare_pages(sequence, positions));
}

CacheTraits Rank::cache_traits() { return snapshots().traits(); }

bool Rank::is_whole(const Snapshot& snapshot) { return snapshots().is_whole(snapshot); }

DrafterTraits Rank::drafter_traits() { return shard().drafter_traits(); }

Snapshot Rank::fill(size_t sequence, Snapshot snapshot) {
  const control::Move move = move_of(sequence, snapshot);
  const Pulse::Scope working = send(control::SAVE, move);
  snapshots().save(move, snapshot.rows);
  return snapshot;
}

void Rank::restore(size_t sequence, const Snapshot& snapshot) {
  snapshots().check(sequence, snapshot);
  const control::Move move = move_of(sequence, snapshot);
  const Pulse::Scope working = send(control::RESTORE, move);
  snapshots().restore(move, snapshot.rows);
}

std::vector<control::Measurement> Rank::measure(const control::Measure& request) {
  shard();
  const Pulse::Scope working = send(control::MEASURE, request);
  return measure_together(request);
}

std::vector<control::Measurement> Rank::measure_together(const control::Measure& request) {
  const bool speaks_for_host = world_.neighbours().begin == world_.rank();
  control::Measurement own = steps_so_far_;
  const size_t resident = resident_bytes();
  own.set_resident_bytes(resident - std::min(resident, cards_ ? cards_->borrowed_bytes() : 0));
  *own.mutable_expert_cache() = shard_->expert_use.cache;
  if (request.counts_experts()) *own.mutable_expert_use() = shard_->expert_use.since({});
  own.set_weight_bytes_read(cpus_->products().weight_bytes());
  if (request.read_streams() != 0)
    own.set_bytes_per_second(
        measure_read_bandwidth(shard_->memory.weights, cpus_->kernel_set(), *pool_, request.read_streams()));
  if (request.counts_lost_time())
    own.set_lost_seconds(node::seconds_lost_to_others(used_cpus_) / static_cast<double>(pool_->size()));
  if (speaks_for_host) own.set_joules(energy_->joules().value_or(-1));
  return control::all_gather(control_, own);
}

const control::ExpertCacheUse& Rank::expert_cache_use() { return shard().expert_use.cache; }

void Rank::emulate(const control::Link& link) {
  shard();
  const Pulse::Scope working = send(control::EMULATE, link);
  commands().emulate(control::emulated_link_of(link));
}

void Rank::begin_observing(bool keeps_timeline) {
  shard();
  control::Observe request;
  request.set_begins(true);
  request.set_keeps_timeline(keeps_timeline);
  const Pulse::Scope working = send(control::OBSERVE, request);
  observe_together(request);
}

std::vector<control::Observation> Rank::end_observing() {
  if (!observer_) throw std::logic_error("no observation has begun");
  const Pulse::Scope working = send(control::OBSERVE, control::Observe());
  return observe_together({});
}

std::vector<control::Observation> Rank::observe_together(const control::Observe& request) {
  const int64_t first_offset = std::exchange(clock_offset_, comm::measure_clock_offset(world_, commands()));
  if (request.begins()) {
    observer_ = std::make_unique<Observer>(world_.size(), request.keeps_timeline());
    earlier_use_ = std::make_unique<ExpertUse>(shard_->expert_use);
    return {};
  }
  control::Observation own = observer_->report(first_offset, clock_offset_);
  *own.mutable_expert_use() = shard_->expert_use.since(*earlier_use_);
  observer_.reset();
  return control::all_gather(control_, own);
}

void Rank::shut_down(int exit_status) {
  control::ShutDown message;
  message.set_exit_status(exit_status);
  const Pulse::Scope working = send(control::SHUT_DOWN, message);
}

int Rank::follow() {
  while (true) {
    commands().broadcast(command_bytes_);
    const auto command = static_cast<control::Command>(command_bytes_[0]);
    const std::string_view message = std::string_view(command_bytes_).substr(1);
    if (control::ShutDown last; command == control::SHUT_DOWN)
      return control::parse(message, last).exit_status();
    obey(command, message);
  }
}

void Rank::obey(control::Command command, std::string_view message) {
  const Pulse::Scope working(pulse_, Pulse::State::kWorking);
  if (command == control::STEP) {
    run(control::parse(message, step_));
  } else if (control::Move move; command == control::SAVE) {
    snapshots().save(control::parse(message, move), {});
  } else if (command == control::RESTORE) {
    snapshots().restore(control::parse(message, move), {});
  } else if (control::Measure request; command == control::MEASURE) {
    measure_together(control::parse(message, request));
  } else if (control::Link link; command == control::EMULATE) {
    commands().emulate(control::emulated_link_of(control::parse(message, link)));
  } else if (control::Observe observe; command == control::OBSERVE) {
    observe_together(control::parse(message, observe));
  } else {
    try {
      control::Survey survey;
      if (command == control::SURVEY)
        survey_together(control::parse(message, survey));
      else
        load_together(control::parse(message, *survey.mutable_load()));
    } catch (const Error&) {
      // The coordinator has the same error, and reports it.
    }
  }
}

}  // namespace numoe::engine
