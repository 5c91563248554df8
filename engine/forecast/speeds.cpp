#include "engine/forecast/speeds.h"

#include "base/units.h"
#include "engine/compute/product_work.h"
#include "engine/compute/products.h"
#include "engine/load/workspace.h"
#include "kernels/formats/quant_layout.h"

namespace numoe::engine {
namespace {

constexpr size_t kTaskBytes = 4 * kMiB;
/// Far more than a thread's share of any cache.
constexpr size_t kReadsPerThread = 128;
constexpr size_t kMostTrialDepth = 16384;

}  // namespace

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
  // As a half-precision scale it is an ordinary number.
  constexpr std::byte kFiller{0x11};
  pool_.run(tasks, [&](size_t task, size_t /*thread*/) {
    std::ranges::fill(filled_.subspan(task * kTaskBytes, kTaskBytes), kFiller);
  });
}

control::Speeds Speedometer::measure(size_t depth) const {
  depth = round_up(std::min<size_t>(depth, kMostTrialDepth), kernels::kLongSpan);
  control::Speeds speeds;
  speeds.set_multiply_adds(rate(pool_, {"Q8_0", depth, 128, 0.7}).multiply_adds);
  speeds.set_bytes(rate(pool_, {"Q4_K", depth, 1, 1}).memory_bytes);
  CallingThread alone;
  speeds.set_core_bytes(std::max(rate(alone, {"Q4_K", depth, 1, 0.2}).memory_bytes,
                                 speeds.bytes() / static_cast<double>(pool_.size())));
  return speeds;
}

double Speedometer::bandwidth() const {
  constexpr size_t kRepetitions = 8;
  double best = 0;
  for (const size_t streams : {2U, 4U, 8U}) {
    double sum = 0;
    for (size_t repetition = 0; repetition < kRepetitions; ++repetition)
      sum += measure_read_bandwidth(memory_, kernels_, pool_, streams);
    best = std::max(best, sum / kRepetitions);
  }
  return best;
}

Work Speedometer::rate(Executor& threads, const Trial& trial) const {
  constexpr size_t kPanelsPerThread = 128;
  const kernels::WeightFormat* format = kernels::find_weight_format(trial.format);
  const size_t panels =
      std::min(kPanelsPerThread * threads.size(), filled_.size() / format->panel_bytes(trial.depth));
  Matrix weights{format, filled_.data(), trial.depth, {0, panels * kernels::kPanelRows}, {}};
  node::Arena scratch({});
  Workspace workspace(scratch, trial.tokens);
  const Product product{&weights, workspace.rows("input", trial.depth),
                        workspace.rows("output", weights.rows.size())};
  Products products(kernels_, threads, scratch, 1, scratch.allocated_bytes());

  const Stopwatch clock;
  size_t done = 0;
  for (; clock.seconds() < trial.seconds; ++done) {
    weights.panels = &filled_[done % (filled_.size() / weights.bytes()) * weights.bytes()];
    products.add(product);
    products.run();
  }
  return product_work(weights, trial.tokens).times(static_cast<double>(done) / clock.seconds());
}

}  // namespace numoe::engine
