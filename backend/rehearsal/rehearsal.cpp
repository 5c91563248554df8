#include "backend/rehearsal/rehearsal.h"

#include <numeric>
#include <random>

#include "kernels/dispatch/instruction_sets.h"

namespace numoe::backend {

double ModelledThreads::note_job(size_t count, Work work) {
  if (count == 0) return 0;
  const double taken =
      seconds(work, static_cast<double>(count) / static_cast<double>(ceil_div(count, size()))) +
      seconds({0, 0, work.serial_products}, 1);
  schedule.memory_bytes += work.memory_bytes;
  schedule.seconds_short_of_tasks += taken - seconds(work, static_cast<double>(size()));
  return taken + (count > 1 && size() > 1 ? kBarrierSeconds : 0);
}

double ModelledThreads::seconds(Work work, double busy_threads) const {
  const double reading = work.memory_bytes / std::min(speeds_.bytes, busy_threads * speeds_.core_bytes);
  const double multiply_adds = work.multiply_adds + work.float_products * speeds_.float_cost;
  return overlapped(reading,
                    multiply_adds / (speeds_.multiply_adds * busy_threads / static_cast<double>(size())));
}

Schedule::Event& ModelledTransport::add_event(bool posts, size_t exchange, size_t part) {
  Schedule& schedule = threads_.schedule;
  schedule.seconds_until_event += schedule.seconds_after;
  return schedule.events.emplace_back(
      Schedule::Event{std::exchange(schedule.seconds_after, 0), posts, exchange, part});
}

bool ModelledTransport::exchange(comm::Transfers transfers, Executor& /*threads*/) {
  size_t writer = 0;
  while (writer < ranks() && comm::stream_bytes(transfers, writer) == 0) ++writer;
  if (writer == ranks()) return false;
  Schedule& schedule = threads_.schedule;
  if (rank_ == 0) schedule.exchanges.push_back({comm::Traffic::of(transfers, hosts_)});
  if (comm::stream_bytes(transfers, rank_) != 0) add_event(true, opened_, 0);
  Schedule::Event& event = add_event(false, opened_++, 0);
  schedule.bytes_received += event.bytes = comm::bytes_received(transfers, rank_, ranks());
  const comm::Copying copying = comm::Copying::of(transfers, rank_, ranks());
  note_idle_prefetch(event, copying.collecting_tasks);
  // Their time is part of a link's latency.
  if (threads_.size() > 1) schedule.barriers += copying.barriers;
  return true;
}

comm::Channel* ModelledTransport::open(const Activations& table) {
  exchange_of_table_[table.rows().data] = opened_++;
  if (rank_ != 0) return nullptr;
  const comm::Resharding route = table.resharding();
  std::vector<comm::Traffic>& parts = threads_.schedule.exchanges.emplace_back();
  for (size_t part = 0; part < route.parts.count(); ++part)
    parts.push_back(comm::Traffic::of(route, part, hosts_));
  return nullptr;
}

void ModelledTransport::post(const Flight& flight, size_t part) {
  add_event(true, exchange_of_table_.at(flight.table.data), part);
}

Schedule::Event& ModelledTransport::add_collection(const Flight& flight, size_t part) {
  Schedule::Event& event = add_event(false, exchange_of_table_.at(flight.table.data), part);
  event.bytes = flight.route.bytes_received(rank_, part);
  return event;
}

// Weights in the cache must still be multiplied. A byte is taken to be one of them, as in Q8_0.
void ModelledTransport::note_prefetch(Schedule::Event& event, size_t bytes, size_t threads) const {
  if (bytes == 0) return;
  const Work reading{static_cast<double>(bytes)};
  const Work multiplying{0, reading.memory_bytes * costs_.of_one_token(kernels::kQ8Format)};
  const auto all = static_cast<double>(threads_.size());
  event.prefetch_seconds = threads_.seconds(reading, static_cast<double>(threads));
  event.prefetch_saving = std::max(0.0, threads_.seconds(reading, all) - threads_.seconds(multiplying, all));
}

void ModelledTransport::note_idle_prefetch(Schedule::Event& event, size_t copiers) {
  const size_t bytes = std::exchange(threads_.hinted_bytes, 0);
  const size_t idle = threads_.size() - std::clamp<size_t>(copiers, 1, threads_.size());
  if (idle != 0)
    note_prefetch(event, idle * std::min(bytes / (threads_.size() - 1), Prefetcher::kMostBytes), idle);
}

void ModelledTransport::expect(const Flight& flight, size_t tasks) {
  note_idle_prefetch(add_collection(flight, 0), tasks);
  for (size_t part = 1; part < flight.route.parts.count(); ++part)
    add_collection(flight, part).overlaps = true;
}

void ModelledTransport::close(const Flight& flight) {
  for (size_t part = 0; part < flight.route.parts.count(); ++part)
    threads_.schedule.bytes_received += flight.route.bytes_received(rank_, part);
}

Work ModelledTransport::work_of(const Products& planned) const {
  Work work;
  for (const Products::Entry& entry : planned.entries()) {
    for (const Matrix* weights : {entry.product.weights, entry.product.up}) {
      if (weights != nullptr)
        work += costs_.work_of(*weights, entry.product.output.count, entry.token_chunks);
    }
    if (entry.posts == nullptr) continue;
    const size_t values = entry.product.output.count * entry.posts->own_values();
    work += &entry == &planned.entries().back() ? Work::of_serial_values(values) : Work::of_values(values);
  }
  const ProductInputs& inputs = planned.inputs();
  for (size_t input = 0; input < inputs.count(); ++input) {
    const Pieces& pieces = inputs.pieces(input);
    const size_t values = pieces.rows.size() * inputs.values_per_row(input);
    // No product can begin before a piece is ready, and with few pieces most threads wait for that.
    const bool holds_up = input == 0 && pieces.count() != 0 && pieces.count() < threads_.size();
    work += holds_up ? Work::of_serial_values(values / pieces.count()) : Work::of_values(values);
  }
  return work;
}

void ModelledTransport::note_task_prefetch(Schedule::Event& event, size_t bytes, size_t tasks,
                                           size_t copiers) const {
  const size_t waiting = std::min(tasks, threads_.size());
  const size_t prefetchers = waiting > copiers ? waiting - copiers : waiting;
  note_prefetch(event, bytes * prefetchers / waiting, prefetchers);
  event.unusable_seconds = waiting > copiers ? kBarrierSeconds : INFINITY;
}

// Each entry gets its share of the job's time, after the parts that it reads and before those that it
// completes.
int64_t ModelledTransport::run(Products& planned) {
  const std::span<const Products::Entry> entries = planned.entries();
  const size_t tasks = entries.empty() ? 0 : entries.back().tasks.end;
  const double seconds = threads_.note_job(tasks, work_of(planned));
  if (tasks > 1) threads_.count_barrier();
  if (planned.meets_at_input()) {
    threads_.count_barrier();
    // That of an exchange is part of a link's latency.
    if (planned.inputs().flight(0) == nullptr && threads_.size() > 1)
      threads_.schedule.seconds_after += kBarrierSeconds;
  }
  const auto cost_of = [](const Products::Entry& entry) {
    return static_cast<double>(entry.product.weights->rows.size() *
                               entry.cost_of_row(entry.product.output.count));
  };
  const double cost = std::transform_reduce(entries.begin(), entries.end(), 0.0, std::plus(), cost_of);
  size_t upcoming = 0;
  for (const Products::Entry& entry : entries) {
    for (size_t task = entry.tasks.begin; task < std::min(entry.tasks.end, threads_.size()); ++task)
      upcoming += entry.upcoming(task - entry.tasks.begin).size();
  }

  std::map<const Flight*, size_t> parts_done;
  bool has_collected = false;
  for (const Products::Entry& entry : entries) {
    if (const Flight* source = planned.inputs().flight(entry.input.input); source != nullptr) {
      for (size_t& part = parts_done[source]; part < source->route.parts.holding(entry.input.rows).end;
           ++part) {
        Schedule::Event& event = add_collection(*source, part);
        event.overlaps = std::exchange(has_collected, true);
        note_task_prefetch(event, std::exchange(upcoming, 0), tasks,
                           planned.inputs().pieces(entry.input.input).count());
      }
    }
    threads_.schedule.seconds_after += seconds * cost_of(entry) / cost;
    if (entry.posts == nullptr) continue;
    const comm::Parts& parts = entry.posts->route.parts;
    const size_t rows_done = entry.posts->find(entry.product.output).end;
    for (size_t& part = parts_done[entry.posts]; part < parts.count() && parts[part].end <= rows_done; ++part)
      post(*entry.posts, part);
  }
  planned.clear();
  return 0;
}

Schedule ModelledTransport::take_schedule() {
  opened_ = 0;
  threads_.schedule.barriers += threads_.barriers() - earlier_barriers_;
  earlier_barriers_ = threads_.barriers();
  return std::exchange(threads_.schedule, {});
}

void RehearsedRoutes::choose(const Routing& routing, size_t rank) {
  const std::span<ExpertChoice> choices = routing.choices;
  if (rank != 0)
    return void(std::ranges::copy(choices_.at({routing.layer, choices.size()}), choices.begin()));
  settle();
  std::mt19937 random(routing.layer);
  std::vector<uint32_t> experts(routing.rule.experts);
  std::iota(experts.begin(), experts.end(), 0);
  for (size_t choice = 0; choice < choices.size(); ++choice) {
    const size_t place = choice % routing.rule.active;
    std::swap(experts[place], experts[place + random() % (experts.size() - place)]);
    choices[choice].expert = experts[place];
  }
  last_layer_ = routing.layer;
  last_ = choices;
}

void RehearsedRoutes::settle() {
  choices_[{last_layer_, last_.size()}].assign(last_.begin(), last_.end());
  last_ = {};
}

Rehearsal::Rehearsal(ModelledThreads& threads, ModelledTransport& transport, Workspace& workspace,
                     Memory& inputs, RehearsedRoutes& routes)
    : CpuBackend(kernels::supported_instruction_sets().front().kernels, threads, transport, workspace,
                 inputs),
      routes_(routes),
      rank_(transport.rank()) {}

void Rehearsal::route(const Routing& routing) {
  routes_.settle();
  CpuBackend::route(routing);
  routes_.choose(routing, rank_);
}

}  // namespace numoe::backend
