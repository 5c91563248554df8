#include "backend/cpu/products.h"

#include <bit>
#include <utility>

#include "comm/emulation.h"
#include "kernels/vector_math.h"

namespace numoe::backend {
namespace {

using kernels::kPanelRows;

/// Enough tokens to spread the cost of fetching and widening a weight, few enough to stay in cache.
constexpr size_t kTaskTokens = 128;
/// With too few rows for all threads, tasks get fewer tokens, down to this.
constexpr size_t kLeastTaskTokens = 32;
constexpr size_t kTaskOutputs = 16384;
/// Threads idle for half a task at the end of a job, so each should get many.
constexpr size_t kTasksPerThread = 16;
/// But with few tokens a task reads slowly until its streams are under way, so short ones are made longer.
constexpr size_t kAmpleTaskCost = size_t{1} << 22;
constexpr size_t kLeastTasksPerThread = 4;
/// A few microseconds, below which handing a task out costs more than it saves.
constexpr size_t kLeastTaskCost = size_t{1} << 18;
/// Messages between hosts move only between tasks, so one of those should end every two milliseconds or so.
constexpr size_t kTaskCostBetweenPolls = size_t{1} << 26;
/// The most products of a job that take all rows of a table in flight.
constexpr size_t kMostCutProducts = 8;

Flight* find_flight(std::span<Flight* const> flights, Rows view) {
  const auto found =
      std::ranges::find_if(flights, [&](const Flight* flight) { return !flight->find(view).empty(); });
  return found != flights.end() ? *found : nullptr;
}

}  // namespace

Products::Entry Products::Entry::slice(Range tokens) const {
  Entry part = *this;
  part.product.output = product.output.slice(tokens);
  for (ProductInputs::Operand* operand : {&part.input, &part.up_input}) {
    operand->data += tokens.begin * operand->stride;
    operand->rows = tokens.shifted(operand->rows.begin);
  }
  return part;
}

size_t Products::Entry::cost_of_row(size_t tokens) const {
  return product.weights->depth * (tokens + kFetchCost) * (product.up != nullptr ? 2 : 1);
}

Range Products::Entry::rows_of(size_t task) const {
  const Range owned = product.weights->rows;
  return Range{0, task_rows}.shifted(owned.begin + task / token_chunks * task_rows).overlap(owned);
}

std::span<const std::byte> Products::Entry::upcoming(size_t task) const {
  if (product.output.count > kFetchCost) return {};
  const Matrix rows = product.weights->slice(rows_of(task));
  return {rows.panels, std::min(rows.bytes(), Prefetcher::kMostBytes)};
}

Products::Products(const kernels::KernelSet& kernels, Executor& pool, Memory& scratch, size_t most_products,
                   size_t most_input_bytes)
    : kernels_(kernels),
      pool_(pool),
      inputs_(pool, scratch, most_products, most_input_bytes),
      up_values_(scratch.allocate<float>(pool.size() * kTaskOutputs)),
      tasks_done_(most_products + kMostCutProducts * comm::Channel::kMostParts) {
  added_.reserve(most_products);
  unordered_.reserve(tasks_done_.size());
  entries_.reserve(tasks_done_.size());
}

void Products::plan(std::span<Flight* const> collects, std::span<Flight* const> posts) {
  any_flight_ = !collects.empty() ? collects[0] : !posts.empty() ? posts[0] : nullptr;
  for (const Product& product : added_) entries_.push_back(make_entry(product, collects, posts));
  added_.clear();
  if (any_flight_ != nullptr) order_by_parts();
  divide_into_tasks();
}

Products::Entry Products::make_entry(const Product& product, std::span<Flight* const> collects,
                                     std::span<Flight* const> posts) {
  const Flight* source = find_flight(collects, product.input);
  const auto operand_for = [&](const Matrix& weights) {
    weight_bytes_ += weights.bytes();
    return inputs_.add(product.input, source, kernels_.matmuls[weights.format->index()].encoder);
  };
  const ProductInputs::Operand input = operand_for(*product.weights);
  return {product, input, product.up != nullptr ? operand_for(*product.up) : input,
          find_flight(posts, product.output)};
}

// Products with all rows of a table go first and part by part, since that is how it travels.
void Products::order_by_parts() {
  const auto is_cut = [&](const Entry& entry) {
    const Flight* flight = entry.posts != nullptr ? entry.posts : inputs_.flight(entry.input.input);
    return flight != nullptr && entry.product.picks == nullptr &&
           entry.product.output.count == flight->table.count;
  };
  unordered_.swap(entries_);
  for (size_t part = 0, before = SIZE_MAX; before != entries_.size(); ++part) {
    before = entries_.size();
    for (const Entry& entry : unordered_) {
      const Range tokens = comm::Parts(entry.product.output.count)[part];
      if (!tokens.empty() && is_cut(entry)) entries_.push_back(entry.slice(tokens));
    }
  }
  std::ranges::remove_copy_if(unordered_, std::back_inserter(entries_), is_cut);
  unordered_.clear();
  for (size_t index = 0; index < entries_.size(); ++index)
    tasks_done_.at(index).store(0, std::memory_order_relaxed);
}

void Products::divide_into_tasks() {
  size_t cost = 0;
  for (const Entry& entry : entries_)
    cost += entry.product.weights->rows.size() * entry.cost_of_row(entry.product.output.count);
  const size_t short_cost = std::max(kLeastTaskCost, cost / (pool_.size() * kTasksPerThread));
  const size_t long_cost =
      std::max(short_cost, std::min(kAmpleTaskCost, cost / (pool_.size() * kLeastTasksPerThread)));
  const bool polls =
      any_flight_ != nullptr && any_flight_->channel != nullptr && any_flight_->channel->spans_hosts();
  const size_t most_cost = polls ? pool_.size() * kTaskCostBetweenPolls : SIZE_MAX;

  size_t tasks = 0;
  for (Entry& entry : entries_) {
    const size_t task_cost =
        std::min(entry.product.output.count < kLeastTaskTokens ? long_cost : short_cost, most_cost);
    size_t most_tokens = kTaskTokens;
    while (most_tokens > kLeastTaskTokens && kPanelRows * entry.cost_of_row(most_tokens) > short_cost)
      most_tokens /= 2;
    entry.token_chunks = ceil_div(entry.product.output.count, most_tokens);
    const size_t tokens = ceil_div(entry.product.output.count, entry.token_chunks);
    const size_t rows = std::min(task_cost / entry.cost_of_row(tokens), kTaskOutputs / tokens);
    // A power of two, since kernels read two panels side by side.
    entry.task_rows = std::bit_floor(std::max(rows, kPanelRows));
    entry.tasks = {
        tasks, tasks + entry.token_chunks * ceil_div(entry.product.weights->rows.size(), entry.task_rows)};
    tasks = entry.tasks.end;
  }
}

bool Products::meets_at_input() const {
  if (inputs_.count() != 1 || inputs_.pieces(0).count() <= 1) return false;
  const Entry& first = entries_.front();
  return first.input.rows == inputs_.pieces(0).rows &&
         (first.token_chunks == 1 || first.product.picks != nullptr);
}

int64_t Products::run() {
  if (meets_at_input()) pool_.count_barrier();
  pool_.run(entries_.empty() ? 0 : entries_.back().tasks.end, [&](size_t task, size_t thread) {
    const auto entry =
        std::ranges::upper_bound(entries_, task, {}, [](const Entry& own) { return own.tasks.end; });
    run_task(static_cast<size_t>(entry - entries_.begin()), task - entry->tasks.begin, thread);
  });
  clear();
  return std::exchange(collecting_nanoseconds_, 0);
}

void Products::clear() {
  entries_.clear();
  inputs_.clear();
}

void Products::run_task(size_t index, size_t task, size_t thread) {
  const Entry& entry = entries_[index];
  const Product& product = entry.product;
  const Range tokens = even_share(product.output.count, entry.token_chunks, task % entry.token_chunks);
  const Range rows = entry.rows_of(task);

  const Flight* source = inputs_.flight(entry.input.input);
  const int64_t start = source != nullptr && thread == 0 ? comm::nanoseconds_now() : 0;
  Prefetcher upcoming(pool_.spin_time() != kSpinOnSharedCpu ? entry.upcoming(task)
                                                            : std::span<const std::byte>());
  const Range read = entry.input.rows;
  inputs_.wait_for(entry.input.input, product.picks != nullptr ? read : tokens.shifted(read.begin), upcoming);
  if (source != nullptr && source->route.parts.count() > 1) {
    inputs_.run_ahead(entry.input.input, read.begin + read.size() * (task + 1) / entry.tasks.size() +
                                             source->route.parts.rows_each());
  }
  if (start != 0) collecting_nanoseconds_ += comm::nanoseconds_now() - start;

  const Rows out = product.output.slice(tokens).columns(rows);
  multiply(*product.weights, rows, entry.input, product.picks, tokens, out);
  if (product.up != nullptr) {
    const Rows up{&up_values_[thread * kTaskOutputs], out.count, out.width, out.width};
    multiply(*product.up, rows, entry.up_input, product.picks, tokens, up);
    for (size_t token = 0; token < out.count; ++token)
      kernels_.apply_glu(product.glu, out[token], up[token].data());
  }

  if (entry.posts != nullptr && ++tasks_done_[index] == entry.tasks.size())
    entry.posts->write_and_post(entry.posts->find(product.output));
  if (any_flight_ != nullptr) any_flight_->channel->make_progress();
}

void Products::multiply(const Matrix& weights, Range rows, ProductInputs::Operand input,
                        const uint32_t* picks, Range tokens, Rows out) const {
  std::array<const std::byte*, kTaskTokens> inputs;
  for (size_t i = 0; i < tokens.size(); ++i) {
    inputs[i] = input.data + (picks != nullptr ? picks[tokens.begin + i] : tokens.begin + i) * input.stride;
  }
  kernels_.matmuls[weights.format->index()].multiply(
      {.panels = weights.panel_of(rows.begin - weights.rows.begin),
       .panel_stride = weights.format->panel_bytes(weights.depth),
       .rows = rows.size(),
       .depth = weights.depth,
       .inputs = {inputs.data(), tokens.size()},
       .out = out.data,
       .out_stride = out.stride});
  for (size_t token = 0; weights.scale != 1 && token < out.count; ++token)
    kernels::scale(out[token], weights.scale);
  for (size_t token = 0; !weights.bias.empty() && token < out.count; ++token)
    kernels_.rows.add_scaled(out[token], &weights.bias[rows.begin - weights.rows.begin], 1);
}

}  // namespace numoe::backend
