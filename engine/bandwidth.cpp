#include "engine/bandwidth.h"

#include "base/units.h"

namespace numoe::engine {
namespace {

constexpr size_t kTaskBytes = 4 * kMiB;
/// Far more than a thread's share of any cache.
constexpr size_t kReadsPerThread = 128;

}  // namespace

double measure_read_bandwidth(const node::Arena& memory, const kernels::KernelSet& kernels,
                              node::ThreadPool& pool, size_t streams) {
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

}  // namespace numoe::engine
