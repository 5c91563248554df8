#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "base/function_ref.h"
#include "launch/front/memory_budget.h"

namespace numoe::launch {

/// Runs a front's children. It loads models in the order in which they are asked for, unloads the idlest to
/// make room once their answers have ended, and restarts a child that has died. Any thread may call it.
class Fleet {
 public:
  /// A request's hold on a replica, which is not unloaded meanwhile.
  class Lease {
   public:
    Lease(Fleet& fleet, HostedModel& model, size_t replica);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    /// For a broken connection. If the child has died, no other request is then sent to it.
    void note_loss() const;
    void note_success() const;

    const size_t index;
    const std::string socket_name;

   private:
    Fleet& fleet_;
    HostedModel& model_;
  };

  struct Wish {
    std::string sketch;  ///< See PromptTrail.
    bool needs_first_replica = false;
    bool is_streamed = false;
  };

  Fleet(std::vector<CatalogEntry> catalog, const ServeOptions& options);
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  ~Fleet();

  /// Their entries never change. The rest is for `inspect`.
  [[nodiscard]] std::deque<HostedModel>& models() { return models_; }
  void inspect(FunctionRef<void(const MemoryBudget&)> read);

  /// Loads the model if need be, and calls `on_wait` a few times a second meanwhile. Throws a Refusal if it
  /// fails.
  [[nodiscard]] Lease acquire(HostedModel& model, const Wish& wish, FunctionRef<void()> on_wait);
  // These return at once, but that a model may have to be fetched.
  void load(HostedModel& model);
  void unload(HostedModel& model);
  /// Returns when no model is on its way to being loaded.
  void wait_until_settled();
  /// Refuses all requests from now on, and returns when the children have ended.
  void close(const std::string& cause);

 private:
  using Phase = HostedModel::Phase;
  using State = Replica::State;

  void measure(HostedModel& model);
  void end_silent_child(Replica& replica, const std::string& socket_name);
  void enqueue(HostedModel& model);
  [[nodiscard]] std::optional<size_t> choose_replica(const HostedModel& model, const Wish& wish) const;
  void manage();
  void admit();
  void make_way(const std::vector<const HostedModel*>& others, const HostedModel& wanted);
  void tend(HostedModel& model);
  void start(HostedModel& model, Replica& replica, size_t index);
  void note_end(HostedModel& model, Replica& replica, const std::string& cause);
  [[nodiscard]] bool is_settled() const;

  node::Machine machine_;
  FrontHost host_;
  bool loads_on_demand_;
  std::deque<HostedModel> models_;
  std::optional<MemoryBudget> budget_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<HostedModel*> queue_;
  uint64_t uses_ = 0;
  std::optional<std::string> stop_cause_;
  std::thread manager_;
};

}  // namespace numoe::launch
