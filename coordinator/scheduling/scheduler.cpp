#include "coordinator/scheduling/scheduler.h"

#include <malloc.h>

#include "base/stopwatch.h"
#include "engine/sharding/plan.h"

namespace numoe::coordinator {
namespace {

/// Beside answers in progress, a step takes this fraction of the usual tokens, so that they keep flowing.
constexpr size_t kSharedStepDivisor = 4;
/// A prompt waits for another to be evaluated if that saves it this many tokens.
constexpr size_t kTokensWorthWaitingFor = 64;
constexpr double kMeasuringSeconds = 0.5;
/// A prompt's progress is logged after this long, or after this many tokens.
constexpr double kUnloggedSeconds = 10;
constexpr size_t kUnloggedTokens = 4096;

}  // namespace

Scheduler::Scheduler(engine::Rank& ranks, const control::Load& load, size_t vocabulary_size,
                     std::optional<size_t> cache_bytes, const SpeculationOptions& speculation)
    : ranks_(ranks),
      load_(load),
      slots_(ranks, load, cache_bytes),
      speculator_(ranks, load, speculation, vocabulary_size) {
  slots_.on_truncate = [this](size_t slot, size_t length) { speculator_.truncate(slot, length); };
  measure_ranks();
  publish();
}

void Scheduler::run() {
  while (wait_for_work()) {
    drop_cancelled();
    run_slot_actions();
    preempt();
    admit();
    publish();
    if (!active_.empty()) step();
    if (active_.empty() && waiting_.empty()) {
      malloc_trim(0);  // Snapshots that were dropped leave holes in the heap.
      if (measures_ranks) measure_ranks();
    }
    publish();
  }
}

void Scheduler::stop(const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  stop_cause_ = stop_cause_.value_or(cause);
  for (const std::shared_ptr<Job>& job : open_jobs_)
    job->fail(std::make_exception_ptr(OwnFault("{}", cause)));
  slot_actions_.clear();
  work_arrived_.notify_one();
}

std::vector<Ticket> Scheduler::submit(Request request, const Tokenizer& tokenizer, const TokenTexts& texts) {
  // The asker's thread allocates, so that only its request fails if memory runs out.
  std::vector<Ticket> tickets;
  Entries entries;
  std::list<std::shared_ptr<Job>> jobs;
  for (Task& wanted : request.tasks) {
    const auto task = std::make_shared<const Task>(std::move(wanted));
    const auto scores = task->scores_prompt ? std::make_shared<PromptScores>(*task, texts.size()) : nullptr;
    for (size_t copy = 0; copy < request.copies; ++copy) {
      const std::shared_ptr<Job>& job =
          jobs.emplace_back(std::make_shared<Job>(task, scores, request.callbacks));
      entries.push_back({job, Generator(*task, copy, texts, spelling_of(tokenizer), load_.context()), 0});
      tickets.emplace_back(job);
    }
  }
  const std::scoped_lock lock(mutex_);
  if (stop_cause_) throw OwnFault("{}", *stop_cause_);
  if (request.on_arrival) request.on_arrival(requests_ + 1, open_jobs_.size());
  ++requests_;
  for (Entry& entry : entries) entry.request = requests_;
  arrivals_.splice(arrivals_.end(), entries);
  open_jobs_.splice(open_jobs_.end(), jobs);
  work_arrived_.notify_one();
  return tickets;
}

void Scheduler::with_idle_slot(std::optional<size_t> slot, FunctionRef<void(Slots&)> action) {
  std::unique_lock lock(mutex_);
  if (stop_cause_) throw OwnFault("{}", *stop_cause_);
  const auto work = [&](Slots& slots) {
    action(slots);
    publish();
  };
  std::future<void> done =
      slot_actions_.emplace_back(SlotAction{slot, std::packaged_task<void(Slots&)>(work)}).work.get_future();
  work_arrived_.notify_one();
  lock.unlock();
  try {
    done.get();
  } catch (const std::future_error&) {
    lock.lock();
    throw OwnFault("{}", stop_cause_.value_or(""));
  }
}

std::vector<control::Measurement> Scheduler::count_experts() {
  control::Measure request;
  request.set_counts_experts(true);
  std::vector<control::Measurement> ranks;
  with_idle_slot(std::nullopt, [&](Slots& /*slots*/) { ranks = ranks_.measure(request); });
  return ranks;
}

Status Scheduler::status() const {
  const std::scoped_lock lock(mutex_);
  Status status = published_;
  status.ranks = measured_;
  status.waiting += arrivals_.size();
  return status;
}

std::optional<std::string> Scheduler::stop_cause() const {
  const std::scoped_lock lock(mutex_);
  return stop_cause_;
}

bool Scheduler::wait_for_work() {
  std::unique_lock lock(mutex_);
  work_arrived_.wait(lock, [&] { return stop_cause_ || !open_jobs_.empty() || !slot_actions_.empty(); });
  may_admit_ |= !arrivals_.empty();
  waiting_.splice(waiting_.end(), arrivals_);
  return !stop_cause_;
}

void Scheduler::run_slot_actions() {
  while (true) {
    std::unique_lock lock(mutex_);
    const auto due = std::ranges::find(slot_actions_, 0, [&](const SlotAction& action) {
      return action.slot ? slots_.all()[*action.slot].reserved : 0;
    });
    if (due == slot_actions_.end()) return;
    SlotAction action = std::move(*due);
    slot_actions_.erase(due);
    lock.unlock();
    action.work(slots_);
  }
}

void Scheduler::drop_cancelled() {
  for (Entries* entries : {&waiting_, &active_}) {
    std::erase_if(*entries, [&](const Entry& entry) {
      if (!entry.job->is_cancelled) return false;
      if (entries == &active_) slots_.release(entry.outcome.slot);
      may_admit_ = true;
      entry.job->finish(outcome_of(entry, Ending::kCancelled));
      const std::scoped_lock lock(mutex_);
      open_jobs_.remove(entry.job);
      return true;
    });
  }
}

// Answers may outgrow the context that they share, and the youngest must then wait.
void Scheduler::preempt() {
  while (slots_.reserved_tokens() > load_.context()) {
    const auto extra = find_extra_answer();
    pause(extra != active_.end() ? extra : std::prev(active_.end()));
  }
}

size_t Scheduler::slots_held(uint64_t request) const {
  return static_cast<size_t>(std::ranges::count(active_, request, &Entry::request));
}

Scheduler::Entries::iterator Scheduler::find_extra_answer() {
  const auto extra = std::find_if(active_.rbegin(), active_.rend(),
                                  [&](const Entry& entry) { return slots_held(entry.request) > 1; });
  return extra == active_.rend() ? active_.end() : std::prev(extra.base());
}

// A paused answer resumes later from the prompt cache.
void Scheduler::pause(Entries::iterator entry) {
  slots_.release(entry->outcome.slot);
  waiting_.splice(waiting_.begin(), active_, entry);
  ++status_.totals.preemptions;
}

// Each request gets one slot, in the order of the queue. Further answers get the slots that are left.
void Scheduler::admit() {
  if (!std::exchange(may_admit_, false) && !active_.empty()) return;
  const auto needs_first_slot = [&](const Entry& entry) {
    return slots_held(entry.request) == 0 && is_ready(entry);
  };
  for (auto entry = std::ranges::find_if(waiting_, needs_first_slot); entry != waiting_.end();
       entry = std::ranges::find_if(waiting_, needs_first_slot)) {
    while (!try_to_start(entry)) {
      const auto extra = find_extra_answer();
      // Later ones may be shorter, but would starve this one.
      if (extra == active_.end()) return;
      pause(extra);
    }
    // The request's other answers go to the back of the queue.
    Entries others;
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      if (const auto other = next++; other->request == entry->request)
        others.splice(others.end(), waiting_, other);
    }
    waiting_.splice(waiting_.end(), others);
  }
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    if (const auto entry = next++; is_ready(*entry) && !try_to_start(entry)) return;
  }
}

bool Scheduler::is_ready(const Entry& entry) const {
  const Task& task = entry.job->task;
  if (task.slot && slots_.all()[*task.slot].reserved != 0) return false;
  return !(task.uses_cache || entry.has_begun) || !will_gain_by_waiting(entry);
}

bool Scheduler::try_to_start(Entries::iterator entry) {
  const Task& task = entry->job->task;
  const Stopwatch clock;
  if (entry->job->scores && task.uses_cache) recent_scores_.share_with(entry->job->scores);
  const size_t most_cached = task.uses_cache || entry->has_begun ? entry->job->first_unscored() : 0;
  const std::optional<size_t> slot =
      slots_.take(entry->generator.tokens(), task.owner, task.slot, most_cached);
  if (!slot) return false;
  entry->outcome.slot = *slot;
  if (!std::exchange(entry->has_begun, true)) {
    // Restoring from the prompt cache is time for the prompt.
    const double restoring_seconds = clock.seconds();
    entry->queue_seconds = std::exchange(entry->clock, clock).seconds() - restoring_seconds;
    status_.queue.add(entry->queue_seconds);
    entry->outcome.prompt_tokens = task.prompt.size();
    entry->outcome.cached_tokens = slots_.length(*slot);
    status_.totals.cached_tokens += slots_.length(*slot);
    status_.totals.cache_hits += slots_.length(*slot) != 0 ? 1 : 0;
    entry->logged.done_tokens = slots_.length(*slot);
    report_progress(*entry);
  }
  active_.splice(active_.end(), waiting_, entry);
  return true;
}

bool Scheduler::will_gain_by_waiting(const Entry& entry) const {
  return std::ranges::any_of(active_, [&](const Entry& other) {
    return other.job->task.owner == entry.job->task.owner && tokens_left(other) > kTokensWorthWaitingFor &&
           common_length(entry.generator.tokens(), other.generator.tokens()) >
               slots_.length(other.outcome.slot) + kTokensWorthWaitingFor;
  });
}

size_t Scheduler::tokens_left(const Entry& entry) const {
  return entry.generator.tokens().size() - slots_.length(entry.outcome.slot);
}

// A step with a prompt in it is compute-bound, so a draft would save nothing there.
void Scheduler::draft() {
  const auto is_decoding = [&](const Entry& entry) { return slots_.is_past_prompt(entry.outcome.slot); };
  if (active_.size() >= load_.max_step_tokens() || !std::ranges::all_of(active_, is_decoding)) return;
  for (const Entry& entry : active_)
    speculator_.request(entry.outcome.slot, entry.generator.tokens(), entry.generator.written(),
                        entry.generator.most_tokens_left());
  speculator_.draft(load_.context() - slots_.reserved_tokens());
}

size_t Scheduler::step_room() const {
  const size_t most = load_.max_step_tokens();
  const bool has_answer = std::ranges::any_of(
      active_, [&](const Entry& entry) { return entry.generator.written() != 0 && tokens_left(entry) == 1; });
  return has_answer ? std::min(most, active_.size() + most / kSharedStepDivisor) : most;
}

// Answers, and then the shortest prompts. But the oldest prompt is passed over in at most every other step.
void Scheduler::order_step(size_t room) {
  order_.clear();
  const auto length = [&](const Entry* entry) { return tokens_left(*entry); };
  // An insertion sort, since std::stable_sort allocates.
  for (Entry& entry : active_)
    order_.insert(std::ranges::upper_bound(order_, length(&entry), {}, length), &entry);
  const auto is_prompt = [&](const Entry& entry) { return tokens_left(entry) > 1; };
  const auto oldest = std::ranges::find_if(active_, is_prompt);
  if (oldest == active_.end()) return;

  const auto place = std::ranges::find(order_, &*oldest);
  if (std::exchange(oldest->was_passed_over, false)) {
    const auto answers = static_cast<size_t>(std::ranges::count_if(active_, std::not_fn(is_prompt)));
    std::rotate(order_.begin() + static_cast<ptrdiff_t>(std::min(answers, room - 1)), place, place + 1);
  } else {
    size_t tokens_before = 0;
    for (const Entry* entry : std::span(order_.begin(), place)) tokens_before += tokens_left(*entry);
    oldest->was_passed_over = 2 * tokens_before > room;
  }
}

// Each answer has a row of the step's logits, and the prompts that are being scored share the rest.
size_t Scheduler::scoring_share() const {
  const auto scorers = static_cast<size_t>(std::ranges::count_if(
      active_, [](const Entry& entry) { return entry.job->first_unscored() != SIZE_MAX; }));
  const size_t rows = engine::step_outputs(load_);
  return 1 + (rows - std::min(rows, active_.size())) / std::max<size_t>(scorers, 1);
}

void Scheduler::step() {
  const Stopwatch round_clock;
  draft();
  const size_t room = step_room();
  order_step(room);
  size_t tokens = 0;
  size_t prompt_tokens = 0;
  const size_t scored_tokens = scoring_share();
  step_.Clear();
  for (Entry* entry : order_) {
    if (tokens == room) break;
    const size_t left = tokens_left(*entry);
    const size_t slot = entry->outcome.slot;
    const size_t unscored = entry->job->first_unscored();
    const size_t most =
        std::min({left, room - tokens, engine::prompt_step_tokens(load_, entry->generator.tokens().size()),
                  std::min(unscored - slots_.length(slot), left) + scored_tokens});
    const size_t taken = slots_.plan_run(step_, slot, entry->generator.tokens().last(left).first(most),
                                         speculator_.drafted(slot), unscored);
    tokens += taken;
    if (entry->generator.written() == 0) prompt_tokens += taken;
    may_admit_ |= left > 1;
  }

  const control::ExpertCacheUse& cache = ranks_.expert_cache_use();
  const std::pair earlier(cache.choices(), cache.hits());
  const Stopwatch clock;
  const backend::Rows logits = slots_.evaluate(step_);
  const double step_seconds = clock.seconds();
  Status::Totals& totals = status_.totals;
  ++totals.steps;
  totals.runs += static_cast<size_t>(step_.runs_size());
  totals.prompt_tokens += prompt_tokens;
  (prompt_tokens != 0 ? totals.prompt_seconds : totals.generation_seconds) += round_clock.seconds();
  Range rows;
  for (size_t index = 0; const control::Step::Run& run : step_.runs()) {
    rows = {rows.end, rows.end + run.outputs()};
    Entry& entry = *order_[index++];
    entry.outcome.expert_choices += cache.choices() - earlier.first;
    entry.outcome.expert_cache_hits += cache.hits() - earlier.second;
    take_rows(entry, logits.slice(rows));
  }
  sample();
  speculator_.end_round(step_seconds);
  // A measurement would stall the pipeline of hosts that are split by layer.
  const bool is_pipelining = load_.teams() > 1 && rows.end == 0;
  if (measures_ranks && !is_pipelining && uptime_.seconds() > status_.measured_at + kMeasuringSeconds)
    measure_ranks();
}

void Scheduler::take_rows(Entry& entry, backend::Rows logits) {
  const size_t slot = entry.outcome.slot;
  if (entry.generator.written() == 0) report_progress(entry);
  const size_t for_sampling = slots_.is_past_prompt(slot) ? 1 + speculator_.drafted(slot).size() : 0;
  try {
    for (size_t row = 0; row + for_sampling < logits.count; ++row) {
      const size_t position = slots_.length(slot) - logits.count + row;
      as_own_fault([&] { require_finite(logits[row], position, load_); });
      entry.job->take_logits(position, logits[row]);
    }
  } catch (...) {
    entry.job->fail(std::current_exception());
    return retire(entry);
  }
  if (for_sampling == 0) return;
  const Range last_rows{logits.count - for_sampling, logits.count};
  samplings_.push_back({&entry, logits.slice(last_rows), entry.generator.written()});
}

void Scheduler::report_progress(Entry& entry) {
  const Progress progress{entry.outcome.prompt_tokens, entry.outcome.cached_tokens,
                          slots_.length(entry.outcome.slot), entry.clock.seconds()};
  entry.job->report(progress);
  const bool is_due = progress.seconds >= entry.logged.seconds + kUnloggedSeconds ||
                      progress.done_tokens >= entry.logged.done_tokens + kUnloggedTokens;
  if (!on_long_prompt || !is_due || progress.done_tokens == progress.prompt_tokens) return;
  on_long_prompt(entry.request, progress);
  entry.logged = progress;
}

// The ranks' threads mask and sample all answers side by side. Callbacks stay on this one.
void Scheduler::sample() {
  for (Sampling& sampling : samplings_) choosing_.push_back(&sampling);
  while (!choosing_.empty()) {
    std::erase_if(choosing_, [&](Sampling* sampling) { return !begin_token(*sampling); });
    ranks_.threads().run(choosing_.size(), [&](size_t index, size_t /*thread*/) {
      Sampling& own = *choosing_[index];
      try {
        own.piece = &own.entry->generator.write(own.logits[own.rows_taken - 1]);
      } catch (...) {
        own.failure = std::current_exception();
      }
    });
    std::erase_if(choosing_, [&](Sampling* sampling) { return !end_token(*sampling); });
  }
  for (const Sampling& sampling : samplings_) {
    note_times(sampling);
    settle_draft(sampling);
  }
  samplings_.clear();
}

bool Scheduler::begin_token(Sampling& sampling) {
  Entry& entry = *sampling.entry;
  Generator& generator = entry.generator;
  const std::span<float> logits = sampling.logits[sampling.rows_taken++];
  try {
    as_own_fault([&] { require_finite(logits, generator.tokens().size() - 1, load_); });
    entry.job->take_logits(generator.tokens().size() - 1, logits);
    sampling.goes_on = entry.job->task.most_tokens != 0 && !entry.job->is_cancelled;
    if (sampling.goes_on && entry.job->has_enough) generator.end_after_next_token();
  } catch (...) {
    entry.job->fail(std::current_exception());
    sampling.goes_on = false;
  }
  return sampling.goes_on;
}

bool Scheduler::end_token(Sampling& sampling) {
  Entry& entry = *sampling.entry;
  try {
    if (sampling.failure) std::rethrow_exception(sampling.failure);
    entry.job->add(*sampling.piece);
    ++status_.totals.generated_tokens;
    sampling.goes_on = !entry.generator.ending();
  } catch (...) {
    entry.job->fail(std::current_exception());
    sampling.goes_on = false;
  }
  return sampling.goes_on && sampling.rows_taken < sampling.logits.count &&
         speculator_.drafted(entry.outcome.slot)[sampling.rows_taken - 1] == entry.generator.tokens().back();
}

// One reading serves the answer's timings and the histograms, so that they agree.
void Scheduler::note_times(const Sampling& sampling) {
  Entry& entry = *sampling.entry;
  const double seconds = std::exchange(entry.clock, {}).seconds();
  const size_t tokens = entry.generator.written() - sampling.written_before;
  if (sampling.written_before == 0) {
    entry.outcome.prompt_seconds = seconds;
    if (tokens != 0) status_.first_token.add(entry.queue_seconds + seconds);
  } else if (tokens != 0) {
    entry.outcome.generation_seconds += seconds;
    // The tokens of a draft share the time of their step.
    status_.token.add(seconds / static_cast<double>(tokens), tokens);
  }
}

void Scheduler::settle_draft(const Sampling& sampling) {
  Entry& entry = *sampling.entry;
  const size_t slot = entry.outcome.slot;
  const size_t drafted = sampling.logits.count - 1;
  const size_t undrafted = speculator_.has_declined(slot) ? 1 : 0;
  entry.outcome.undrafted_tokens += undrafted;
  status_.totals.undrafted_tokens += undrafted;
  // Every row before the last gave the token that was drafted.
  const size_t accepted = speculator_.verify(slot, [&](size_t row) {
    if (row + 1 < sampling.rows_taken) return std::optional(speculator_.drafted(slot)[row]);
    return sampling.goes_on ? std::optional(entry.generator.tokens().back()) : std::nullopt;
  });
  if (accepted < drafted) slots_.truncate(slot, slots_.length(slot) - (drafted - accepted));
  entry.outcome.drafted_tokens += drafted;
  entry.outcome.accepted_tokens += accepted;
  status_.totals.drafted_tokens += drafted;
  status_.totals.accepted_tokens += accepted;
  slots_.reserve(slot, entry.generator.tokens().size());
  if (!sampling.goes_on) retire(entry);
}

Outcome Scheduler::outcome_of(const Entry& entry, Ending otherwise) {
  Outcome outcome = entry.outcome;
  outcome.ending = entry.generator.ending().value_or(otherwise);
  outcome.stop_text = entry.generator.stop_text();
  outcome.generated_tokens = entry.generator.written();
  return outcome;
}

void Scheduler::retire(Entry& entry) {
  const std::shared_ptr<Job> job = entry.job;
  const Outcome outcome = outcome_of(entry, job->is_cancelled ? Ending::kCancelled : Ending::kLimit);
  if (on_answer) on_answer(entry.request, outcome);
  // A shorter answer had no round in which to draft.
  if (outcome.generated_tokens > 2) speculator_.end_answer(outcome.generated_tokens);
  slots_.release(outcome.slot);
  active_.remove_if([&](const Entry& other) { return other.job == job; });
  may_admit_ = true;
  // First, so that whoever has an answer finds it counted.
  publish();
  job->finish(outcome);
  const std::scoped_lock lock(mutex_);
  open_jobs_.remove(job);
}

void Scheduler::measure_ranks() {
  std::vector<control::Measurement> ranks = ranks_.measure();
  status_.measured_at = uptime_.seconds();
  const std::scoped_lock lock(mutex_);
  measured_ = std::move(ranks);
}

void Scheduler::publish() {
  status_.slots.clear();
  for (const Slots::Slot& slot : slots_.all())
    status_.slots.push_back({slot.reserved != 0, slot.history.tokens.size()});
  for (const Entry& entry : active_) {
    status_.slots[entry.outcome.slot].prompt_tokens = entry.outcome.prompt_tokens;
    status_.slots[entry.outcome.slot].generated_tokens = entry.generator.written();
  }
  status_.waiting = waiting_.size();
  status_.saved_bytes = slots_.saved_bytes();
  const std::scoped_lock lock(mutex_);
  published_ = status_;
}

}  // namespace numoe::coordinator
