#include "launch/front/fleet.h"

#include <spdlog/spdlog.h>

#include <csignal>
#include <future>

#include "backend/accelerator.h"
#include "coordinator/server/http/upstream.h"
#include "engine/rank/handshake.h"
#include "launch/commands/commands.h"
#include "launch/front/footprint.h"
#include "node/kept_slices.h"

namespace numoe::launch {
namespace {

using coordinator::Refusal;

constexpr std::chrono::milliseconds kTick(100);

Clock::time_point after(double seconds) {
  constexpr double kMostSeconds = 1e6;
  return Clock::now() +
         std::chrono::milliseconds(static_cast<int64_t>(std::min(seconds, kMostSeconds) * 1e3));
}

/// A child that keeps dying should not take the disk and the CPUs from the others.
double pause_after(size_t deaths_in_a_row) {
  constexpr size_t kMostDoublings = 7;
  return deaths_in_a_row <= 1
             ? 0
             : 0.25 * static_cast<double>(1U << std::min(deaths_in_a_row - 2, kMostDoublings));
}

void stop_child(Replica& replica, int signal, double seconds) {
  replica.state = Replica::State::kStopping;
  replica.deadline = after(seconds);
  replica.child->signal(signal);
}

void fail_load(HostedModel& model, const std::string& cause) {
  spdlog::error("'{}' cannot be loaded: {}", model.entry.name, cause);
  model.fail(cause);
  ++model.failed_loads;
}

}  // namespace

// The fleet's lock is held.
Fleet::Lease::Lease(Fleet& fleet, HostedModel& model, size_t replica)
    : index(replica),
      socket_name(model.replicas[replica].child->socket_name()),
      fleet_(fleet),
      model_(model) {
  ++model.replicas[replica].requests;
  model.last_use = model.replicas[replica].last_use = ++fleet.uses_;
}

Fleet::Lease::~Lease() {
  const std::scoped_lock lock(fleet_.mutex_);
  --model_.replicas[index].requests;
  model_.last_use = ++fleet_.uses_;
  if (model_.phase == Phase::kDraining) fleet_.changed_.notify_all();
}

void Fleet::Lease::note_loss() const {
  if (coordinator::has_child_died(socket_name, model_.entry.peer_timeout))
    fleet_.end_silent_child(model_.replicas[index], socket_name);
}

void Fleet::Lease::note_success() const {
  const std::scoped_lock lock(fleet_.mutex_);
  model_.replicas[index].deaths_in_a_row = 0;
}

Fleet::Fleet(std::vector<CatalogEntry> catalog, const ServeOptions& options)
    : host_{with_only(machine_.topology().confined_to(options.engine.numa_nodes),
                      engine::permitted_cpus(machine_)),
            backend::list_card_bytes(), options.most_models},
      loads_on_demand_(options.loads_on_demand) {
  for (CatalogEntry& entry : catalog) models_.emplace_back(std::move(entry));
  seat_models(host_, models_);
  budget_.emplace(host_, models_);
  manager_ = std::thread([this] { manage(); });
}

Fleet::~Fleet() {
  close("the server has ended");
  manager_.join();
}

void Fleet::inspect(FunctionRef<void(const MemoryBudget&)> read) {
  const std::scoped_lock lock(mutex_);
  read(*budget_);
}

void Fleet::measure(HostedModel& model) {
  if (!model.entry.fault.empty()) throw Refusal(coordinator::kInternalError, "{}", model.entry.fault);
  const std::scoped_lock measuring(model.measuring);
  if (model.demand) return;
  try {
    const Demand demand =
        measure_demand(model_path(model.entry.options.model), model.entry.options, host_.topology);
    const std::scoped_lock lock(mutex_);
    model.demand = demand;
    update_footprints(host_, models_);
  } catch (const Error& error) {
    const std::scoped_lock lock(mutex_);
    model.fail(error.what());
    throw Refusal(coordinator::kInternalError, "'{}' cannot be loaded: {}", model.entry.name, model.failure);
  }
}

void Fleet::end_silent_child(Replica& replica, const std::string& socket_name) {
  const std::scoped_lock lock(mutex_);
  if (replica.state != State::kReady || replica.child->socket_name() != socket_name) return;
  stop_child(replica, SIGTERM, 1);
  changed_.notify_all();
}

void Fleet::enqueue(HostedModel& model) {
  if (model.phase != Phase::kUnloaded) return;
  budget_->note_memory(machine_.topology(), node::list_kept_slices());
  model.allowance = budget_->allowance(model);
  model.phase = Phase::kQueued;
  queue_.push_back(&model);
  changed_.notify_all();
}

Fleet::Lease Fleet::acquire(HostedModel& model, const Wish& wish, FunctionRef<void()> on_wait) {
  std::unique_lock lock(mutex_);
  if (!model.demand) {
    lock.unlock();
    // It may have to be fetched.
    std::future<void> measured = std::async(std::launch::async, [&] { measure(model); });
    while (measured.wait_for(kTick) != std::future_status::ready) on_wait();
    measured.get();
    lock.lock();
  }
  ++model.waiting;
  const auto leave = [&](size_t* waiting) {
    if (!lock.owns_lock()) lock.lock();
    --*waiting;
  };
  const std::unique_ptr<size_t, decltype(leave)> waiting(&model.waiting, leave);
  for (const uint64_t earlier_failures = model.failed_loads;;) {
    if (stop_cause_) throw Refusal(coordinator::kUnavailable, "{}", *stop_cause_);
    if (model.failed_loads != earlier_failures)
      throw Refusal(coordinator::kInternalError, "'{}' cannot be loaded: {}", model.entry.name,
                    model.failure);
    if (const std::optional<size_t> index = choose_replica(model, wish)) {
      model.replicas[*index].trail.add(wish.sketch);
      return {*this, model, *index};
    }
    // While another replica runs, the model as a whole never fails, and so this would wait for ever.
    if (wish.needs_first_replica && model.has_replica(State::kReady) && model.replicas[0].deaths_in_a_row > 1)
      throw Refusal(coordinator::kUnavailable,
                    "the first replica of '{}', which has the numbered slots, keeps ending; see the log",
                    model.entry.name);
    if (model.phase == Phase::kUnloaded && !loads_on_demand_)
      throw Refusal(coordinator::kBadRequest, "'{}' is not loaded; POST its name to /models/load",
                    model.entry.name);
    enqueue(model);
    changed_.wait_for(lock, kTick);
    lock.unlock();  // A client may be slow to read.
    on_wait();
    lock.lock();
  }
}

// A conversation goes back to its replica unless that has a queue. A new one goes to the least busy, and
// among those to where most of it is cached, which may be a system prompt.
std::optional<size_t> Fleet::choose_replica(const HostedModel& model, const Wish& wish) const {
  constexpr size_t kBytesWorthCaching = 256;
  const size_t slots = model.entry.options.engine.slots;
  size_t fewest = SIZE_MAX;
  for (const Replica& replica : model.replicas) {
    if (replica.state == State::kReady) fewest = std::min(fewest, replica.requests);
  }
  std::optional<size_t> best;
  std::array<size_t, 4> best_merit{};
  for (size_t index = 0; index < (wish.needs_first_replica ? 1 : model.replicas.size()); ++index) {
    const Replica& replica = model.replicas[index];
    if (model.phase != Phase::kLoaded || replica.state != State::kReady) continue;
    const PromptTrail::Match match = replica.trail.match(wish.sketch);
    const std::array merit{replica.requests < fewest + slots ? match.continued : 0,
                           SIZE_MAX - replica.requests, match.common / kBytesWorthCaching,
                           SIZE_MAX - replica.last_use};
    if (merit <= best_merit) continue;
    best = index;
    best_merit = merit;
  }
  return best;
}

void Fleet::load(HostedModel& model) {
  measure(model);
  const std::scoped_lock lock(mutex_);
  model.is_wanted = model.phase != Phase::kLoaded;
  enqueue(model);
}

void Fleet::unload(HostedModel& model) {
  const std::scoped_lock lock(mutex_);
  model.is_wanted = false;
  model.last_use = 0;  // So that no room is left for its return.
  if (model.phase == Phase::kLoaded) model.phase = Phase::kDraining;
  changed_.notify_all();
}

bool Fleet::is_settled() const {
  return std::ranges::all_of(models_, [](const HostedModel& model) {
    return model.phase == Phase::kUnloaded || (model.phase == Phase::kLoaded && model.is_ready());
  });
}

void Fleet::wait_until_settled() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    return stop_cause_ || (queue_.empty() && std::ranges::none_of(models_, [](const HostedModel& model) {
                             return model.has_replica(State::kLoading);
                           }));
  });
}

void Fleet::close(const std::string& cause) {
  std::unique_lock lock(mutex_);
  stop_cause_ = stop_cause_.value_or(cause);
  changed_.notify_all();
  changed_.wait(lock, [&] { return std::ranges::none_of(models_, &HostedModel::has_children); });
}

void Fleet::manage() {
  std::unique_lock lock(mutex_);
  while (!stop_cause_ || std::ranges::any_of(models_, &HostedModel::has_children)) {
    // The first pass may make room, and the second starts or stops what `admit` has decided.
    for (HostedModel& model : models_) tend(model);
    if (!stop_cause_) admit();
    for (HostedModel& model : models_) tend(model);
    if (is_settled())
      changed_.wait(lock);
    else
      changed_.wait_for(lock, kTick);
  }
}

void Fleet::admit() {
  while (!queue_.empty()) {
    HostedModel& model = *queue_.front();
    budget_->note_memory(machine_.topology(), node::list_kept_slices());
    const std::string shortage = budget_->shortage(model);
    if (!shortage.empty()) fail_load(model, shortage);
    const bool loads = shortage.empty() && (model.waiting != 0 || model.is_wanted);
    const std::vector<const HostedModel*> others =
        loads ? budget_->in_the_way(model) : std::vector<const HostedModel*>();
    if (!others.empty()) return make_way(others, model);
    queue_.pop_front();
    model.phase = loads ? Phase::kLoaded : Phase::kUnloaded;
    model.is_wanted = false;
    changed_.notify_all();
    if (!loads) continue;
    if (model.allowance.shortens_context) {
      spdlog::warn(
          "[{}] the context is {} tokens, not {}, since it shares the host's memory; for more, give "
          "ctx-size, "
          "or lower cache-ram or replicas",
          model.entry.name, model.allowance.context, model.demand->context);
    }
    model.last_use = ++uses_;
    model.has_failed = false;
    ++model.loads;
    for (Replica& replica : model.replicas) {
      replica.deadline = {};
      replica.deaths_in_a_row = 0;
      replica.was_ready = false;
    }
  }
}

// A model serves the requests that it was loaded for before it can be unloaded, so that none starves.
void Fleet::make_way(const std::vector<const HostedModel*>& others, const HostedModel& wanted) {
  const auto is_leaving = [](const HostedModel* other) { return other->phase == Phase::kDraining; };
  if (std::ranges::any_of(others, is_leaving)) return;
  const HostedModel* idlest = std::ranges::min(others, {}, &HostedModel::worth);
  HostedModel& model = *std::ranges::find(models_, idlest, [](const HostedModel& any) { return &any; });
  if (!model.holds_memory()) {
    spdlog::info("[{}] freeing its kept weights, to make room for '{}'", model.entry.name, wanted.entry.name);
    for (const node::KeptSlice& slice : node::list_kept_slices()) {
      if (!slice.is_in_use && slice.label.model == model.demand->kept_name) slice.free();
    }
  } else if (model.waiting == 0) {
    spdlog::info("[{}] unloading, to make room for '{}'", model.entry.name, wanted.entry.name);
    model.phase = Phase::kDraining;
  }
}

void Fleet::tend(HostedModel& model) {
  const bool must_end = stop_cause_ || (model.phase == Phase::kDraining && model.requests() == 0);
  for (size_t index = 0; index < model.replicas.size(); ++index) {
    Replica& replica = model.replicas[index];
    const bool is_due = Clock::now() >= replica.deadline;
    if (replica.state == State::kStopping && is_due) stop_child(replica, SIGKILL, 1);
    if (must_end && (replica.state == State::kLoading || replica.state == State::kReady))
      stop_child(replica, SIGTERM, model.entry.stop_seconds);
    if (!must_end && model.phase == Phase::kLoaded && replica.state == State::kDown && is_due)
      start(model, replica, index);
  }
  if (model.phase != Phase::kDraining || model.has_children()) return;
  model.phase = Phase::kUnloaded;
  if (model.is_wanted || (model.waiting != 0 && loads_on_demand_)) enqueue(model);
  changed_.notify_all();
}

void Fleet::start(HostedModel& model, Replica& replica, size_t index) {
  const CatalogEntry& entry = model.entry;
  std::vector<std::string> arguments =
      words_of(layered(layered(replica.settings, entry.settings), model.allowance.settings));
  arguments.insert(arguments.end(), {"--alias", entry.name});
  const auto on_ready = [this, &replica](size_t context) {
    const std::scoped_lock lock(mutex_);
    replica.context = context;
    if (replica.state == State::kLoading) replica.state = State::kReady;
    replica.was_ready = true;
    changed_.notify_all();
  };
  const auto on_silence = [this, &replica](const std::string& socket) { end_silent_child(replica, socket); };
  const auto on_end = [this, &model, &replica](const std::string& cause) { note_end(model, replica, cause); };
  replica.state = State::kLoading;
  replica.was_ready = false;
  try {
    replica.child = std::make_unique<ChildServer>(
        machine_,
        ChildServer::Orders{model.replicas.size() == 1 ? entry.name : fmt::format("{}/{}", entry.name, index),
                            arguments, replica.cpus, entry.peer_timeout, on_ready, on_silence, on_end});
  } catch (const std::system_error& error) {
    spdlog::warn("[{}] cannot start a thread: {}; raise ulimit -u", entry.name, error.what());
    replica.state = State::kDown;
    replica.deadline = after(1);
  }
}

void Fleet::note_end(HostedModel& model, Replica& replica, const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  changed_.notify_all();
  replica.state = State::kDown;
  replica.trail = {};
  if (stop_cause_ || model.phase != Phase::kLoaded) return;
  ++replica.deaths;
  replica.deadline = after(pause_after(++replica.deaths_in_a_row));
  const auto has_run = [](const Replica& any) { return any.was_ready; };
  if (std::ranges::any_of(model.replicas, has_run) ||
      (model.has_children() && replica.deaths_in_a_row == 1)) {
    spdlog::warn("[{}] starting it again: {}", model.entry.name, cause);
    return;
  }
  model.phase = Phase::kDraining;
  fail_load(model, cause);
}

}  // namespace numoe::launch
