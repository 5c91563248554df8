#pragma once

#include <functional>
#include <future>
#include <list>
#include <vector>

#include "base/stopwatch.h"
#include "coordinator/prompt_cache/slots.h"
#include "coordinator/scheduling/generator.h"
#include "coordinator/scheduling/job.h"
#include "coordinator/scheduling/status.h"
#include "coordinator/speculation/speculator.h"

namespace numoe::coordinator {

/// A request holds several slots only while no other request waits for its first.
struct Request {
  std::vector<Task> tasks;
  size_t copies = 1;  ///< The answers to each task, with successive seeds.
  Callbacks callbacks = {};
  /// Hears the request's number just before it is queued, and may throw to refuse it.
  std::function<void(uint64_t number, size_t open_jobs)> on_arrival = {};
};

/// Continuous batching: runs jobs side by side, in steps that mix the next token of each answer with a
/// chunk of prompt. One thread, which the ranks belong to, calls `run`. Any thread may call the rest.
class Scheduler {
 public:
  /// Without `cache_bytes`, no prompt resumes from an earlier one.
  Scheduler(engine::Rank& ranks, const control::Load& load, size_t vocabulary_size,
            std::optional<size_t> cache_bytes, const SpeculationOptions& speculation);

  /// Returns after `stop`.
  void run();
  /// Fails all jobs, now and later, even while `run` is stuck in a step.
  void stop(const std::string& cause);

  [[nodiscard]] std::vector<Ticket> submit(Request request, const Tokenizer& tokenizer,
                                           const TokenTexts& texts);
  /// Has `run`'s thread do something with a slot once that is idle, and waits for it. With none, it is done
  /// before the next step.
  void with_idle_slot(std::optional<size_t> slot, FunctionRef<void(Slots&)> action);
  /// Each rank's figures, with its use of experts.
  [[nodiscard]] std::vector<control::Measurement> count_experts();

  [[nodiscard]] Status status() const;
  [[nodiscard]] std::optional<std::string> stop_cause() const;

  // For a server, which sets them before its first request. `run` calls the first now and then within a long
  // prompt, and the second as each job ends.
  std::function<void(uint64_t request, const Progress&)> on_long_prompt;
  std::function<void(uint64_t request, const Outcome&)> on_answer;
  bool measures_ranks = false;  ///< Keeps their figures in the status fresh, for an exchange twice a second.

 private:
  struct Entry {
    std::shared_ptr<Job> job;
    Generator generator;
    uint64_t request;
    Outcome outcome = {};
    bool has_begun = false;
    bool was_passed_over = false;  ///< By shorter prompts, in the last step.
    Stopwatch clock = {};          ///< Since its arrival, then its start, and then its latest token.
    double queue_seconds = 0;
    Progress logged = {};
  };
  using Entries = std::list<Entry>;

  /// An answer's part in a step: a row of logits for its next token, and one more for each token of a draft.
  struct Sampling {
    Entry* entry;
    backend::Rows logits;
    size_t written_before;
    size_t rows_taken = 0;
    bool goes_on = true;  ///< The answer, after those.
    // Of its latest token.
    const Piece* piece = nullptr;
    std::exception_ptr failure = nullptr;
  };

  struct SlotAction {
    std::optional<size_t> slot;
    std::packaged_task<void(Slots&)> work;
  };

  bool wait_for_work();
  void run_slot_actions();
  void drop_cancelled();
  void preempt();
  [[nodiscard]] size_t slots_held(uint64_t request) const;
  /// The youngest answer whose request has another in progress, or else the end of `active_`.
  [[nodiscard]] Entries::iterator find_extra_answer();
  void pause(Entries::iterator entry);
  void admit();
  [[nodiscard]] bool is_ready(const Entry& entry) const;
  bool try_to_start(Entries::iterator entry);
  [[nodiscard]] bool will_gain_by_waiting(const Entry& entry) const;
  [[nodiscard]] size_t tokens_left(const Entry& entry) const;
  void draft();
  [[nodiscard]] size_t step_room() const;
  void order_step(size_t room);
  [[nodiscard]] size_t scoring_share() const;
  void step();
  void take_rows(Entry& entry, backend::Rows logits);
  void report_progress(Entry& entry);
  void sample();
  /// Returns whether a token is to be chosen from the next row.
  bool begin_token(Sampling& sampling);
  /// Returns whether the draft guessed it, so that the next row counts too.
  bool end_token(Sampling& sampling);
  void note_times(const Sampling& sampling);
  void settle_draft(const Sampling& sampling);
  [[nodiscard]] static Outcome outcome_of(const Entry& entry, Ending otherwise);
  void retire(Entry& entry);
  void measure_ranks();
  void publish();

  engine::Rank& ranks_;
  const control::Load& load_;
  Slots slots_;
  RecentScores recent_scores_;
  Speculator speculator_;
  Entries waiting_;
  Entries active_;  ///< The oldest first.
  bool may_admit_ = false;
  // Kept between steps, so that a step allocates nothing.
  std::vector<Entry*> order_;
  std::vector<Sampling> samplings_;
  std::vector<Sampling*> choosing_;
  control::Step step_;
  Status status_;
  Stopwatch uptime_;

  mutable std::mutex mutex_;  ///< For all that follows.
  std::condition_variable work_arrived_;
  uint64_t requests_ = 0;
  Entries arrivals_;
  std::list<std::shared_ptr<Job>> open_jobs_;
  std::list<SlotAction> slot_actions_;
  std::optional<std::string> stop_cause_;
  Status published_;
  std::vector<control::Measurement> measured_;  ///< Apart from that, whose copy at each step would allocate.
};

}  // namespace numoe::coordinator
