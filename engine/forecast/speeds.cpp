#include "engine/forecast/speeds.h"

#include "base/units.h"
#include "engine/compute/products.h"
#include "engine/load/workspace.h"

namespace numoe::engine {
namespace {

constexpr size_t kTaskBytes = 4 * kMiB;
/// Far more than a thread's share of any cache.
constexpr size_t kReadsPerThread = 128;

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

control::Speeds Speedometer::measure() {
  control::Speeds speeds;
  speeds.set_bytes(reading_rate(pool_, 10));
  speeds.set_multiply_adds(multiplying_rate());
  CallingThread alone;
  speeds.set_core_bytes(std::max(reading_rate(alone, 1), speeds.bytes() / static_cast<double>(pool_.size())));
  return speeds;
}

double Speedometer::reading_rate(Executor& threads, size_t repetitions) const {
  double best = 0;
  for (const size_t streams : {2U, 4U, 8U}) {
    double sum = 0;
    for (size_t repetition = 0; repetition < repetitions; ++repetition)
      sum += measure_read_bandwidth(memory_, kernels_, threads, streams);
    best = std::max(best, sum / static_cast<double>(repetitions));
  }
  return best;
}

double Speedometer::multiplying_rate() {
  constexpr size_t kDepth = 2048;
  constexpr size_t kTokens = 128;
  constexpr size_t kRowsPerThread = 2048;
  constexpr double kLeastSeconds = 0.7;
  const size_t rows = std::min(kRowsPerThread * pool_.size(),
                               filled_.size() / kernels::kQ8Format.panel_bytes(kDepth) * kernels::kPanelRows);
  const Matrix weights{&kernels::kQ8Format, filled_.data(), kDepth, {0, rows}, {}};
  node::Arena scratch({});
  Workspace workspace(scratch, kTokens);
  const Product product{&weights, workspace.rows("input", kDepth), workspace.rows("output", rows)};
  Products products(kernels_, pool_, scratch, 1, scratch.allocated_bytes());

  const Stopwatch clock;
  double done = 0;
  for (; clock.seconds() < kLeastSeconds; done += static_cast<double>(rows * kDepth * kTokens)) {
    products.add(product);
    products.run();
  }
  return done / clock.seconds();
}

}  // namespace numoe::engine
