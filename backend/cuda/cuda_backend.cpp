#include <cstring>
#include <vector>

#include "backend/accelerator.h"
#include "backend/cuda/attention.h"
#include "backend/cuda/product_launcher.h"
#include "backend/cuda/token_steps.h"
#include "base/stopwatch.h"
#include "base/units.h"

namespace numoe::backend::cuda {
namespace {

/// The first generation that can start a kernel before the last has ended.
constexpr int kOverlappingGeneration = 9;

struct Unpin {
  void operator()(std::byte* start) const { cudaHostUnregister(start); }
};

class CudaBackend final : public Accelerator {
 public:
  explicit CudaBackend(const DeviceSizes& sizes)
      : sizes_(sizes),
        model_(allocate(sizes.model_bytes)),
        work_(allocate(sizes.work_bytes())),
        tables_(allocate(sizes.table_bytes())),
        host_tables_(sizes.table_bytes()),
        queue_(compiled_generation() >= kOverlappingGeneration),
        products_(queue_, work()) {
    steps_.places = reinterpret_cast<const Place*>(tables_.get());
  }
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;
  ~CudaBackend() override { cudaDeviceSynchronize(); }

  [[nodiscard]] std::span<std::byte> memory() const override { return {model_.get(), sizes_.model_bytes}; }

  void copy_now(const RowCopy& rows) const override {
    if (rows.bytes == 0) return;
    start_copy(rows, cudaStreamPerThread);
    check(cudaStreamSynchronize(cudaStreamPerThread));
  }

  bool pin(std::span<const std::byte> bytes) override {
    if (bytes.empty()) return true;
    auto* start = const_cast<std::byte*>(bytes.data());
    if (cudaHostRegister(start, bytes.size(), cudaHostRegisterMapped) != cudaSuccess) {
      cudaGetLastError();
      return false;
    }
    pinned_.emplace_back(start);
    return true;
  }

  /// The tables are a Place for each token, then the pages of each run.
  void begin_step(const Batch& batch) override {
    runs_ = batch.runs;
    size_t end = 0;
    for (const Batch::Run& run : runs_) end += run.positions.size() * sizeof(Place);
    auto* place = reinterpret_cast<Place*>(host_tables_.data());
    for (const Batch::Run& run : runs_) {
      for (size_t position = run.positions.begin; position < run.positions.end; ++position) {
        *place++ = {static_cast<uint32_t>(position), static_cast<uint32_t>(run.sequence.index),
                    reinterpret_cast<const uint32_t*>(tables_.get() + end)};
      }
      std::memcpy(&host_tables_[end], run.sequence.pages.data(), run.sequence.pages.size_bytes());
      end += run.sequence.pages.size_bytes();
    }
    upload(tables_.get(), {host_tables_.data(), end});
  }

  void upload(void* to, std::span<const std::byte> from) override {
    launch_steps();
    start_copy({static_cast<std::byte*>(to), from.data(), from.size()}, queue_.stream());
  }

  void attend(const Attention& attention) override {
    launch_steps();
    launch_attention(queue_, attention, runs_, steps_.places, work());
  }

  void transform(std::initializer_list<HeadTransform> transforms) override {
    for (const HeadTransform& step : transforms) {
      if (step.size != 0) add_step(step, step.in.count);
    }
  }

  void accumulate(const Addition& addition) override {
    if (addition.norm.size != 0) transform({{.in = addition.addend, .norm = addition.norm}});
    add_step(addition, addition.sum.count);
  }

  void sum(const WeightedSum& sum) override { add_step(sum, sum.out.count); }

  void wait(FunctionRef<void()> meanwhile) override {
    record(waited_for_);
    meanwhile();
    launch_steps();
    check(cudaEventSynchronize(waited_for_.get()));
  }

  void stream(size_t buffer, std::span<const RowCopy> pieces, FunctionRef<void()> use) override {
    const auto& [filled, used] = buffers_[buffer];
    check(cudaStreamWaitEvent(copies_.get(), used.get()));
    for (const RowCopy& piece : pieces) start_copy(piece, copies_.get());
    check(cudaEventRecord(filled.get(), copies_.get()));
    check(cudaStreamWaitEvent(queue_.stream(), filled.get()));
    use();
    record(used);
  }

  void wait_for_stream(size_t buffer) override { check(cudaEventSynchronize(buffers_[buffer].filled.get())); }

  double measure_stream(std::span<const std::byte> from) override {
    constexpr size_t kUsualPieceBytes = 2 * kMiB;
    const size_t bytes = std::min(from.size(), work().size());
    double best = 0;
    for (int round = 0; round < 3; ++round) {
      const Stopwatch clock;
      for (size_t at = 0; at < bytes; at += kUsualPieceBytes)
        start_copy({&work()[at], &from[at], std::min(kUsualPieceBytes, bytes - at)}, copies_.get());
      check(cudaStreamSynchronize(copies_.get()));
      best = std::max(best, static_cast<double>(bytes) / clock.seconds());
    }
    return best;
  }

 private:
  struct StreamBuffer {
    Event filled = make_event();
    Event used = make_event();
  };

  static void start_copy(const RowCopy& rows, cudaStream_t stream) {
    check(rows.rows == 1 ? cudaMemcpyAsync(rows.to, rows.from, rows.bytes, cudaMemcpyDefault, stream)
                         : cudaMemcpy2DAsync(rows.to, rows.to_stride, rows.from, rows.from_stride, rows.bytes,
                                             rows.rows, cudaMemcpyDefault, stream));
  }

  void add_product(const Product& product) override { products_.add(product); }

  void run_products() override {
    launch_steps();
    products_.launch_all();
  }

  [[nodiscard]] std::span<std::byte> work() const { return {work_.get(), sizes_.work_bytes()}; }

  void add_step(const TokenSteps::Step& step, size_t tokens) {
    if (tokens != steps_.tokens || steps_.count == steps_.steps.size()) launch_steps();
    steps_.tokens = tokens;
    steps_.steps[steps_.count++] = step;
  }

  void launch_steps() {
    if (steps_.count != 0 && steps_.tokens != 0) launch_token_steps(queue_, steps_);
    steps_.count = 0;
  }

  void record(const Event& event) {
    launch_steps();
    check(cudaEventRecord(event.get(), queue_.stream()));
  }

  DeviceSizes sizes_;
  Allocation model_;
  Allocation work_;
  Allocation tables_;
  std::vector<std::byte> host_tables_;
  std::vector<std::unique_ptr<std::byte, Unpin>> pinned_;
  Queue queue_;
  Stream copies_ = make_stream();
  Event waited_for_ = make_event();
  std::array<StreamBuffer, kStreamBuffers> buffers_;
  ProductLauncher products_;
  TokenSteps steps_{};
  std::span<const Batch::Run> runs_;
};

}  // namespace
}  // namespace numoe::backend::cuda

std::unique_ptr<numoe::backend::Accelerator> numoe::backend::open_gpu(const DeviceSizes& sizes) {
  find_card();
  return std::make_unique<cuda::CudaBackend>(sizes);
}
