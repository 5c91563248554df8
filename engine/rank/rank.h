#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "backend/tensors.h"
#include "comm/group.h"
#include "comm/watchdog.h"
#include "engine/cache/snapshot.h"
#include "engine/protocol/control.pb.h"
#include "node/energy.h"
#include "node/machine.h"
#include "node/thread_pool.h"

namespace numoe::backend {
class CpuBackend;
class GroupTransport;
}  // namespace numoe::backend

namespace numoe::engine {

class Cards;
class ExpertUse;
class Observer;
class Shard;
class StartupPhases;
struct Handshake;

/// What every rank runs. On the coordinator, each method but `follow` sends a command to the
/// others, which are in `follow`, and then does the coordinator's own share of it.
class Rank {
 public:
  explicit Rank(const comm::World& world);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank();

  [[nodiscard]] size_t rank_count() const { return world_.size(); }
  [[nodiscard]] const comm::Hosts& hosts() const { return world_.hosts(); }
  void set_peer_timeout(double seconds) { watchdog_.set_timeout(seconds); }

  /// See Watchdog::set_exit_hook.
  void set_exit_hook(comm::ExitHook exit_hook) { watchdog_.set_exit_hook(std::move(exit_hook)); }

  /// Returns each rank's report. After an Error, no model is loaded and the ranks still follow.
  std::vector<control::RankReport> load(const control::Load& load);
  /// Frees any model, and returns what each rank has to work with.
  std::vector<control::RankReport> survey(const control::Survey& survey);
  /// Returns the logits of the step's outputs, in order. They last until the next step with tokens.
  /// After an Error, nothing has changed.
  backend::Rows step(const control::Step& step);
  /// For work between steps. Requires a model, and the thread that loaded it.
  [[nodiscard]] Executor& threads() { return pool_.value(); }
  /// Copies a sequence from position `first` on. From its very end, that gives a checkpoint: only what cannot
  /// be rewound.
  Snapshot save(size_t sequence, size_t first = 0);
  /// Copies only the paged caches. To restore a model that needs checkpoints, one must follow.
  Snapshot save_pages(size_t sequence, Range positions);
  [[nodiscard]] CacheTraits cache_traits();
  /// See Snapshots::is_whole.
  [[nodiscard]] bool is_whole(const Snapshot& snapshot);
  /// Requires a drafter.
  [[nodiscard]] DrafterTraits drafter_traits();
  /// The sequence must already hold the positions that the snapshot leaves out. After an Error, nothing has
  /// changed.
  void restore(size_t sequence, const Snapshot& snapshot);
  /// Returns each rank's.
  std::vector<control::Measurement> measure(const control::Measure& request = {});
  /// The coordinator's own, which takes no exchange.
  [[nodiscard]] const control::ExpertCacheUse& expert_cache_use();
  /// Replaces the link of the load.
  void emulate(const control::Link& link);
  /// From now on, the ranks note where their steps' time goes, and which experts are chosen.
  void begin_observing(bool keeps_timeline);
  /// Returns each rank's notes.
  std::vector<control::Observation> end_observing();
  void shut_down(int exit_status);

  /// Obeys the coordinator until it shuts down, and returns the exit status that it gave.
  int follow();

  /// Set by whoever drives the ranks, so that a second model is refused.
  std::atomic<bool> is_claimed = false;

 private:
  Shard& shard();
  comm::Group& commands();
  void drop_model();
  Snapshot fill(size_t sequence, Snapshot snapshot);
  std::vector<control::Measurement> measure_together(const control::Measure& request);
  std::vector<control::Observation> observe_together(const control::Observe& request);
  void obey(control::Command command, std::string_view message);
  /// Until the result is dropped, a rank that makes no progress counts as lost.
  [[nodiscard]] Pulse::Scope send(control::Command command, const google::protobuf::MessageLite& message);
  std::vector<control::RankReport> load_together(const control::Load& load);
  std::vector<control::RankReport> survey_together(const control::Survey& survey);
  Handshake start_threads(const control::Load& load, StartupPhases& phases);
  void load_shard(const control::Load& load, const Handshake& handshake, StartupPhases& phases);
  backend::Rows run(const control::Step& step);
  Snapshots snapshots();

  Pulse pulse_;
  const comm::World& world_;
  comm::Watchdog watchdog_;
  node::Machine machine_;
  node::CpuList permitted_cpus_;
  comm::Group control_;
  std::string command_bytes_;
  control::Step step_;  ///< Kept, so that parsing the next one allocates nothing.

  // What a load makes, in this order.
  std::optional<node::ThreadPool> pool_;
  std::optional<comm::Group> group_;
  std::unique_ptr<Cards> cards_;
  std::unique_ptr<Shard> shard_;
  std::unique_ptr<backend::GroupTransport> transport_;
  std::unique_ptr<backend::CpuBackend> cpus_;
  bool is_loaded_ = false;

  node::CpuList used_cpus_;
  std::optional<node::EnergyMeter> energy_;
  control::Measurement steps_so_far_;
  std::unique_ptr<Observer> observer_;
  // When the observation began.
  int64_t clock_offset_ = 0;
  std::unique_ptr<ExpertUse> earlier_use_;
};

}  // namespace numoe::engine
