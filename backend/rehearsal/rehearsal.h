#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/weight_costs.h"
#include "comm/link.h"

namespace numoe::backend {

inline constexpr double kBarrierSeconds = 1.5e-6;

/// A job's seconds. Reading and multiplying overlap, but not perfectly where they take about as long.
inline double overlapped(double reading, double multiplying) {
  return std::sqrt(std::hypot(reading * reading, multiplying * multiplying));
}

/// The inverse: the seconds of multiplying in a job that took `seconds`.
inline double multiplying_within(double seconds, double reading) {
  return std::pow(std::max(0.0, std::pow(seconds, 4) - std::pow(reading, 4)), 0.25);
}

/// One rank's time in a step.
struct Schedule {
  /// The rank posts a part of an exchange, or needs one.
  struct Event {
    double seconds_before;  ///< Of work since the last event.
    bool posts;
    size_t exchange;
    size_t part;
    size_t bytes = 0;  ///< That it copies from other ranks' boxes.
    /// Whether the job has collected something before, so that these are copied beside any work on that.
    bool overlaps = false;
    double prefetch_seconds = 0;  ///< How long a wait the threads can fill with fetching weights.
    double prefetch_saving = 0;   ///< The seconds that this then saves.
    /// Of a link's latency, the seconds in which no thread can prefetch. The wait for a flag is always free
    /// for it.
    double unusable_seconds = 0;
  };

  std::vector<Event> events;
  double seconds_after = 0;
  double seconds_until_event = 0;  ///< Of all work before the last.
  /// By exchange and part, in the order of their opening. All ranks have the same, so only rank 0 notes them.
  std::vector<std::vector<comm::Traffic>> exchanges;
  size_t barriers = 0;  ///< How often the threads meet, in exchanges too.
  size_t bytes_received = 0;
  double memory_bytes = 0;
  double seconds_short_of_tasks = 0;  ///< Lost because jobs do not divide evenly among the threads.
};

/// A rank's threads that run no task, but note how long each job would take them.
class ModelledThreads final : public Executor {
 public:
  /// Of all threads together unless said, for each second.
  struct Speeds {
    double bytes;
    double core_bytes;  ///< One thread alone.
    double multiply_adds;
    double float_cost;  ///< Of a product of floats, in multiply-adds.
  };

  ModelledThreads(size_t count, Speeds speeds) : count_(count), speeds_(speeds) {}
  [[nodiscard]] size_t size() const override { return count_; }
  void prefetch_when_idle(std::span<const std::byte> bytes) override { hinted_bytes = bytes.size(); }

  [[nodiscard]] double seconds(Work work, double busy_threads) const;
  /// Notes all of a job but its seconds, which it returns.
  double note_job(size_t count, Work work);

  Schedule schedule;
  size_t hinted_bytes = 0;

 private:
  void run_job(size_t count, Work work, Task /*task*/) override {
    schedule.seconds_after += note_job(count, work);
  }

  size_t count_;
  Speeds speeds_;
};

/// A transport that sends nothing, but notes in the threads' schedule what would travel, and when.
class ModelledTransport final : public Transport {
 public:
  ModelledTransport(ModelledThreads& threads, const WeightCosts& costs, const comm::Hosts& hosts, size_t rank)
      : threads_(threads), costs_(costs), hosts_(hosts), rank_(rank) {}

  [[nodiscard]] size_t rank() const override { return rank_; }
  [[nodiscard]] size_t ranks() const override { return hosts_.back().end; }
  bool exchange(comm::Transfers transfers, Executor& threads) override;
  comm::Channel* open(const Activations& table) override;
  void post(const Flight& flight, size_t part) override;
  void expect(const Flight& flight, size_t tasks) override;
  void close(const Flight& flight) override;
  int64_t run(Products& planned) override;

  /// Of the step that has just run.
  Schedule take_schedule();

 private:
  Schedule::Event& add_event(bool posts, size_t exchange, size_t part);
  Schedule::Event& add_collection(const Flight& flight, size_t part);
  void note_prefetch(Schedule::Event& event, size_t bytes, size_t threads) const;
  /// For an exchange in which some threads copy, and the others are idle.
  void note_idle_prefetch(Schedule::Event& event, size_t copiers);
  /// Tasks prefetch once they have been handed out, and only while others copy.
  void note_task_prefetch(Schedule::Event& event, size_t bytes, size_t tasks, size_t copiers) const;
  [[nodiscard]] Work work_of(const Products& planned) const;

  ModelledThreads& threads_;
  const WeightCosts& costs_;
  const comm::Hosts& hosts_;
  size_t rank_;
  size_t opened_ = 0;
  size_t earlier_barriers_ = 0;
  std::map<const float*, size_t> exchange_of_table_;
};

/// The choices of a rehearsed step. Rank 0 draws them at random, and may mark them afterwards. No exchange
/// carries them, so the other ranks get them from here.
class RehearsedRoutes {
 public:
  void choose(const Routing& routing, size_t rank);
  /// Goes before the memory of the last choices does.
  void settle();

 private:
  std::map<std::pair<size_t, size_t>, std::vector<ExpertChoice>> choices_;  ///< By layer and count.
  size_t last_layer_ = 0;
  std::span<const ExpertChoice> last_;
};

/// The back end of forecasts. It cuts the real forward pass into the CPUs' real jobs, but computes and sends
/// nothing. So a forecast needs no description of a model. It sees only the costs that the jobs state.
class Rehearsal final : public CpuBackend {
 public:
  Rehearsal(ModelledThreads& threads, ModelledTransport& transport, Workspace& workspace, Memory& inputs,
            RehearsedRoutes& routes);

  void route(const Routing& routing) override;

 private:
  RehearsedRoutes& routes_;
  size_t rank_;
};

}  // namespace numoe::backend
