#include "engine/planning/forecast.h"

#include <deque>
#include <numeric>

#include "backend/rehearsal/modelled_card.h"
#include "engine/model/shard.h"
#include "engine/planning/timeline.h"
#include "engine/sharding/plan.h"

namespace numoe::engine {
namespace {

using backend::Schedule;

/// With the rounded inputs of a job, the `boxes` that the rank fills in each channel, and a reserve for page
/// tables and the kernel's watermarks.
uint64_t buffer_bytes(const ShardMemory& memory, size_t boxes) {
  constexpr size_t kBytesPerReserved = 100;
  const std::span<const size_t> box_bytes = memory.workspace.box_bytes();
  return memory.scratch.allocated_bytes() + memory.workspace.largest_rows_bytes() +
         boxes * std::reduce(box_bytes.begin(), box_bytes.end()) +
         (memory.weight_bytes() + memory.cache.allocated_bytes()) / kBytesPerReserved;
}

/// Emulated hosts may share a node. Split by layer they take turns, and so each gets the others' bandwidth.
double gain_from_turns(const Hardware& hardware, size_t rank, const control::Load& load) {
  if (load.teams() <= 1 || !hardware.is_one_machine()) return 1;
  const auto on_same_nodes = [&](Range ranks) {
    return static_cast<double>(std::ranges::count_if(
        std::span(hardware.ranks).subspan(ranks.begin, ranks.size()), [&](const control::Resources& other) {
          return std::ranges::equal(other.nodes(), hardware.ranks[rank].nodes());
        }));
  };
  return on_same_nodes({0, hardware.ranks.size()}) /
         on_same_nodes(hardware.hosts[comm::host_index(hardware.hosts, rank)]);
}

backend::ModelledThreads threads_of(const control::Resources& rank, double reading_factor) {
  const control::Speeds& speeds = rank.speeds();
  const double float_cost = speeds.costs().float_product();
  return {rank.threads(),
          {speeds.bytes() * reading_factor, speeds.core_bytes(), speeds.multiply_adds(),
           float_cost != 0 ? float_cost : kUsualFloatCost}};
}

backend::WeightCosts weight_costs_of(const control::Costs& measured) {
  backend::WeightCosts costs = backend::WeightCosts::usual();
  for (const control::Costs::OfWeight& weight : measured.weights()) {
    backend::WeightCosts::Cost cost;
    std::copy_n(weight.by_tokens().begin(), cost.size(), cost.begin());
    costs.set(*kernels::find_weight_format(weight.type()), cost);
  }
  return costs;
}

/// Only the coordinator has any.
std::deque<backend::ModelledCard> model_cards(const control::Load& load, const Hardware& hardware,
                                              Schedule& host, backend::RehearsedRoutes& routes) {
  using Rate = backend::StreamBalance::Rate;
  double multiply_adds = 0;
  for (const control::Resources& rank : hardware.ranks) multiply_adds += rank.speeds().multiply_adds();
  std::deque<backend::ModelledCard> cards;
  for (const control::GpuLoad::Card& card : load.gpu().cards()) {
    cards.emplace_back(
        backend::CardSpeeds{card.bytes_per_second(), card.cycles_per_second(), card.link_bytes_per_second()},
        host, routes,
        backend::StreamBalance{Rate(multiply_adds), Rate(card.link_bytes_per_second()),
                               Rate(hardware.between_hosts.bytes_per_second)});
  }
  return cards;
}

/// Runs a step of one sequence, as if that had all earlier positions.
void rehearse(Shard& shard, backend::Rehearsal& rehearsal, Range positions) {
  control::Step step;
  control::Step::Run& run = *step.add_runs();
  run.set_position(positions.begin);
  run.set_outputs(1);
  // Spread over the vocabulary, and so over the ranks that look them up.
  for (size_t token = 0; token < positions.size(); ++token)
    run.add_tokens(static_cast<uint32_t>(token * shard.model->vocabulary_size() / positions.size()));
  shard.pages.resize(0, positions.begin);
  shard.pages.settle(0, positions.begin);
  shard.run(step, rehearsal, nullptr);
}

StepForecast combine(std::span<const Schedule> schedules, const Hardware& hardware) {
  StepForecast step;
  step.seconds = play_schedules(schedules, hardware, Links::kReal);
  step.exchange_seconds = step.seconds - play_schedules(schedules, hardware, Links::kFree);
  step.busiest_host_seconds = play_schedules(schedules, hardware, Links::kIsolated);
  step.exchanges = schedules[0].exchanges.size();
  for (const std::vector<comm::Traffic>& parts : schedules[0].exchanges) {
    step.exchanges_between_hosts +=
        std::ranges::max(parts, {}, &comm::Traffic::host_bytes).host_bytes() != 0 ? 1 : 0;
    size_t& bytes = step.stream_bytes.emplace_back();
    for (const comm::Traffic& part : parts) bytes += part.longest_stream;
  }
  for (const Schedule& schedule : schedules) {
    step.barriers.push_back(schedule.barriers);
    step.bytes_received.push_back(schedule.bytes_received);
    step.seconds_short_of_tasks = std::max(step.seconds_short_of_tasks, schedule.seconds_short_of_tasks);
  }
  return step;
}

}  // namespace

Forecast forecast(const ModelFiles& files, const control::Load& load, const Hardware& hardware,
                  const Workload& workload) {
  const auto within_context = [&](size_t first, size_t count) {
    count = std::min<size_t>(count, load.context());
    return Range{0, count}.shifted(std::min<size_t>(first, load.context() - count));
  };
  // One step from the middle of the prompt, and one of the answer, stand for all.
  const size_t step_tokens = prompt_step_tokens(load, workload.prompt_tokens);
  const Range prompt_step =
      within_context(workload.depth + (workload.prompt_tokens - step_tokens) / 2, step_tokens);
  const Range answer_step = within_context(workload.depth + workload.answer_tokens / 2, 1);

  Forecast result;
  std::vector<Schedule> prefill;
  std::vector<Schedule> decode;
  backend::RehearsedRoutes routes;
  for (size_t rank = 0; rank < hardware.ranks.size(); ++rank) {
    backend::ModelledThreads threads =
        threads_of(hardware.ranks[rank], gain_from_turns(hardware, rank, load));
    std::deque<backend::ModelledCard> cards;
    if (rank == 0) cards = model_cards(load, hardware, threads.schedule, routes);
    Shard::Owner owner{.rank = rank, .hosts = hardware.hosts};
    for (backend::ModelledCard& card : cards) owner.cards.push_back(&card);
    Shard shard(files, load, owner);
    node::Arena inputs({});
    const backend::WeightCosts costs = weight_costs_of(hardware.ranks[rank].speeds().costs());
    backend::ModelledTransport transport(threads, costs, hardware.hosts, rank);
    backend::Rehearsal rehearsal(threads, transport, shard.memory.workspace, inputs, routes);
    const size_t boxes =
        hardware.ranks.size() == 1
            ? 0
            : ceil_div(hardware.ranks.size(), hardware.hosts[comm::host_index(hardware.hosts, rank)].size());
    result.ranks.push_back({shard.memory.weight_bytes(), shard.memory.cache.allocated_bytes(),
                            buffer_bytes(shard.memory, boxes), shard.model->stack.layers_of(rank),
                            shard.loader->holdings()});
    rehearse(shard, rehearsal, prompt_step);
    prefill.push_back(transport.take_schedule());
    rehearse(shard, rehearsal, answer_step);
    decode.push_back(transport.take_schedule());
    routes.settle();
    result.ranks.back().bytes_per_token = decode.back().memory_bytes;
  }

  result.decode = combine(decode, hardware);
  const StepForecast& step = result.prefill = combine(prefill, hardware);
  result.prefill.tokens = prompt_step.size();
  const double steps = static_cast<double>(workload.prompt_tokens) / static_cast<double>(prompt_step.size());
  result.prompt_seconds =
      step.seconds + (steps - 1) * (load.teams() > 1 ? step.busiest_host_seconds : step.seconds);
  return result;
}

}  // namespace numoe::engine
