#include "engine/planning/speeds.h"

#include <functional>

#include "backend/cpu/products.h"
#include "backend/cpu/weight_costs.h"
#include "backend/workspace.h"
#include "base/stopwatch.h"
#include "base/units.h"
#include "engine/load/keys.h"
#include "engine/planning/hardware.h"
#include "kernels/formats/quant_layout.h"

namespace numoe::engine {
namespace {

using backend::kCostedTokens;
using backend::Rows;
using backend::Workspace;

constexpr size_t kTaskBytes = 4 * kMiB;
/// Far more than a thread's share of any cache.
constexpr size_t kReadsPerThread = 128;
constexpr size_t kMostTrialDepth = 16384;
constexpr size_t kMostTrialTypes = 3;

/// The mean seconds of a call. The first is left out, since it faults its buffers in.
double time_of(FunctionRef<void(size_t call)> job) {
  constexpr double kTrialSeconds = 0.06;
  job(0);
  const Stopwatch clock;
  size_t calls = 0;
  while (clock.seconds() < kTrialSeconds) job(++calls);
  return clock.seconds() / static_cast<double>(calls);
}

/// In several rounds, so that a slow moment of the machine does not fall on one measurement alone.
std::vector<double> medians_of(std::span<const std::function<double()>> measurements) {
  constexpr size_t kRounds = 3;
  std::vector<std::array<double, kRounds>> samples(measurements.size());
  for (size_t round = 0; round < kRounds; ++round) {
    for (size_t index = 0; index < samples.size(); ++index) samples[index][round] = measurements[index]();
  }
  std::vector<double> medians;
  for (std::array<double, kRounds>& own : samples) {
    std::ranges::sort(own);
    medians.push_back(own[kRounds / 2]);
  }
  return medians;
}

size_t depth_of(const control::Trials& trials) {
  return round_up(std::min<size_t>(trials.depth(), kMostTrialDepth), kernels::kLongSpan);
}

}  // namespace

control::Trials trials_for(const gguf::ModelFile& file) {
  constexpr uint64_t kNegligibleShare = 50;
  control::Trials trials;
  trials.set_depth(static_cast<uint32_t>(Keys(file.metadata()).size("embedding_length")));
  for (size_t count = 0; const auto& [type, bytes] : file.types_by_bytes()) {
    if (count++ < kMostTrialTypes && bytes * kNegligibleShare > file.weight_bytes() &&
        kernels::find_weight_format(type) != nullptr)
      trials.add_weight_types(std::string(type));
  }
  return trials;
}

double measure_read_bandwidth(const node::Arena& memory, const kernels::KernelSet& kernels, Executor& pool,
                              size_t streams) {
  std::vector<std::span<const std::byte>> tasks;
  size_t bytes = 0;
  for (std::span<const std::byte> rest : memory.used_spans()) {
    for (; !rest.empty() && tasks.size() < pool.size() * kReadsPerThread;
         rest = rest.subspan(tasks.back().size())) {
      tasks.push_back(rest.first(std::min(rest.size(), kTaskBytes)));
      bytes += tasks.back().size();
    }
  }
  const Stopwatch clock;
  pool.run(tasks.size(), [&](size_t task, size_t /*thread*/) { kernels.read_memory(tasks[task], streams); });
  return static_cast<double>(bytes) / clock.seconds();
}

Speedometer::Speedometer(Executor& pool, const kernels::KernelSet& kernels,
                         const control::Resources& resources)
    : pool_(pool), kernels_(kernels), memory_({resources.nodes().begin(), resources.nodes().end()}) {
  const uint64_t room = std::min(resources.host_free_bytes() / 32,
                                 resources.nodes().empty() ? UINT64_MAX : resources.node_free_bytes() / 4);
  const size_t tasks = std::clamp<size_t>(room / kTaskBytes, 1, 2 * kReadsPerThread);
  filled_ = memory_.allocate<std::byte>(tasks * kTaskBytes);
  // Read as a block's f16 scale, this is neither denormal nor infinite, which would change the timing.
  constexpr std::byte kFiller{0x11};
  pool_.run(tasks, [&](size_t task, size_t /*thread*/) {
    std::ranges::fill(filled_.subspan(task * kTaskBytes, kTaskBytes), kFiller);
  });
}

control::Speeds Speedometer::measure(const control::Trials& trials) const {
  const size_t depth = depth_of(trials);
  const Trial reading{kernels::kQ8Format, depth, 1};
  const Trial multiplying{kernels::kQ8Format, depth, kCostedTokens.back()};
  std::vector<Trial> by_type;
  for (const std::string& type : trials.weight_types()) {
    for (const size_t tokens : kCostedTokens)
      by_type.push_back({*kernels::find_weight_format(type), depth, tokens});
  }
  CallingThread alone;
  std::vector<std::function<double()>> measurements{
      [&] { return static_cast<double>(multiplying.tokens) / seconds_per_weight(pool_, multiplying); },
      [&] { return reading.bytes_per_weight() / seconds_per_weight(pool_, reading); },
      [&] { return reading.bytes_per_weight() / seconds_per_weight(alone, reading); },
      [&] { return seconds_per_float_product(); }};
  for (const Trial& trial : by_type)
    measurements.emplace_back([&] { return seconds_per_weight(pool_, trial); });
  const std::vector<double> results = medians_of(measurements);

  auto result = results.begin();
  control::Speeds speeds;
  speeds.set_multiply_adds(*result++);
  speeds.set_bytes(*result++);
  speeds.set_core_bytes(std::max(*result++, speeds.bytes() / static_cast<double>(pool_.size())));
  control::Costs& costs = *speeds.mutable_costs();
  costs.set_float_product(*result++ * speeds.multiply_adds());
  for (const Trial& trial : by_type) {
    if (trial.tokens == kCostedTokens.front()) costs.add_weights()->set_type(std::string(trial.format.name));
    costs.mutable_weights()->rbegin()->add_by_tokens(
        backend::multiplying_within(*result++, trial.bytes_per_weight() / speeds.bytes()) *
        speeds.multiply_adds());
  }
  return speeds;
}

double Speedometer::core_bytes(const control::Trials& trials) const {
  const Trial reading{kernels::kQ8Format, depth_of(trials), 1};
  CallingThread alone;
  const std::function<double()> measurement = [&] { return seconds_per_weight(alone, reading); };
  return reading.bytes_per_weight() / medians_of({&measurement, 1})[0];
}

double Speedometer::bandwidth() const {
  // By time, since a probe measures every pair of nodes.
  constexpr double kSeconds = 0.1;
  double best = 0;
  for (const size_t streams : {2U, 4U, 8U}) {
    double sum = 0;
    double repetitions = 0;
    for (const Stopwatch clock; clock.seconds() < kSeconds || repetitions == 0; ++repetitions)
      sum += measure_read_bandwidth(memory_, kernels_, pool_, streams);
    best = std::max(best, sum / repetitions);
  }
  return best;
}

double Speedometer::Trial::bytes_per_weight() const {
  return static_cast<double>(format.panel_bytes(depth)) / static_cast<double>(kernels::kPanelRows * depth);
}

double Speedometer::seconds_per_weight(Executor& threads, const Trial& trial) const {
  constexpr size_t kPanelsPerThread = 128;
  const size_t panels =
      std::min(kPanelsPerThread * threads.size(), filled_.size() / trial.format.panel_bytes(trial.depth));
  backend::Matrix weights{&trial.format, filled_.data(), trial.depth, {0, panels * kernels::kPanelRows}, {}};
  node::Arena scratch({});
  Workspace workspace(scratch, trial.tokens);
  const backend::Product product{&weights, workspace.rows("input", trial.depth),
                                 workspace.rows("output", weights.rows.size())};
  backend::Products products(kernels_, threads, scratch, 1, scratch.allocated_bytes());
  const double seconds = time_of([&](size_t call) {
    weights.panels = &filled_[call % (filled_.size() / weights.bytes()) * weights.bytes()];
    products.add(product);
    products.plan();
    products.run();
  });
  return seconds / static_cast<double>(weights.rows.size() * trial.depth);
}

// Measured with attention's kernels, which make nearly all products of floats.
double Speedometer::seconds_per_float_product() const {
  using kernels::kBlockPositions;
  constexpr size_t kWidth = 256;
  constexpr size_t kQueries = 48;
  constexpr size_t kBlocksPerThread = 64;
  std::array<const std::byte*, kBlockPositions> rows{};
  for (size_t row = 0; row < rows.size(); ++row) rows[row] = &filled_[row * kWidth * sizeof(uint16_t)];
  node::Arena scratch({});
  Workspace workspace(scratch, kQueries);
  const Rows inputs = workspace.rows("queries", kWidth);
  const Rows results = workspace.exact_rows("results", kQueries * (kBlockPositions + kWidth), pool_.size());
  const kernels::CacheKernels& attention = kernels_.cache(kernels::CacheFormat::kF16);
  std::vector<kernels::PreparedQuery> queries(kQueries);
  for (size_t query = 0; query < kQueries; ++query) attention.prepare(inputs[query], queries[query]);
  std::array<kernels::SoftmaxBlend, kQueries> blends{};
  blends.fill({.adds_nothing = false, .replaces = true, .own_factor = 0, .added_factor = 1});

  const size_t blocks = kBlocksPerThread * pool_.size();
  const double seconds = time_of([&](size_t /*call*/) {
    pool_.run(blocks, [&](size_t /*block*/, size_t thread) {
      float* scores = results[thread].data();
      attention.score({rows, kWidth}, queries, scores);
      attention.mix({rows, kWidth}, scores, blends, scores + kQueries * kBlockPositions);
    });
  });
  return seconds / static_cast<double>(blocks * kBlockPositions * (kQueries + attention.converting_queries) *
                                       2 * kWidth);
}

}  // namespace numoe::engine
