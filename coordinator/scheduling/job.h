#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/error.h"
#include "base/function_ref.h"
#include "coordinator/scheduling/task.h"

namespace numoe::coordinator {

/// A fault of the engine, and not of what it was asked.
class EngineError : public Error {
 public:
  using Error::Error;
};

/// A task's results, on their way from the scheduler's thread to the one that asked.
class Job {
 public:
  explicit Job(Task wanted) : task(std::move(wanted)) {}

  void add(Piece piece);
  // Only the first of these counts.
  void finish(const Outcome& outcome);
  void fail(const std::string& cause);

  /// Empty after the last. Calls `on_wait` first, and again a few times a second while it waits. Throws an
  /// EngineError if the job has failed.
  std::optional<Piece> next(FunctionRef<void()> on_wait);
  /// Requires that `next` has come to the end.
  [[nodiscard]] const Outcome& outcome() const { return outcome_; }

  const Task task;
  std::atomic<bool> is_cancelled = false;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Piece> pieces_;
  bool has_ended_ = false;
  Outcome outcome_;
  std::string failure_;
};

/// The asker's hold on a job. Dropping it cancels the job.
class Ticket {
 public:
  explicit Ticket(std::shared_ptr<Job> job) : job_(std::move(job)) {}
  Ticket(Ticket&&) noexcept = default;
  Ticket& operator=(Ticket&&) = delete;
  ~Ticket() {
    if (job_) job_->is_cancelled = true;
  }

  Job& operator*() const { return *job_; }
  Job* operator->() const { return job_.get(); }

 private:
  std::shared_ptr<Job> job_;
};

}  // namespace numoe::coordinator
