#include <algorithm>
#include <map>
#include <type_traits>
#include <utility>
#include <vector>

#include "backend/accelerator.h"
#include "backend/cuda/product_launcher.h"
#include "backend/cuda/sequence_kernels.h"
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
  CudaBackend(int card, const DeviceSizes& sizes)
      : sizes_(sizes),
        model_(allocate(sizes.model_bytes)),
        work_(allocate(sizes.work_bytes())),
        tables_(allocate(sizes.table_bytes())),
        host_tables_(sizes.table_bytes()),
        queue_(card, compiled_generation() >= kOverlappingGeneration),
        products_(queue_, work()) {}
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;
  ~CudaBackend() override {
    if (queue_.select_card() == cudaSuccess) cudaDeviceSynchronize();
  }

  [[nodiscard]] std::span<std::byte> memory() const override { return {model_.get(), sizes_.model_bytes}; }

  void copy_now(const RowCopy& rows) const override {
    if (rows.bytes == 0) return;
    check(queue_.select_card());
    start_copy(rows, cudaStreamPerThread);
    check(cudaStreamSynchronize(cudaStreamPerThread));
  }

  bool pin(std::span<const std::byte> bytes) override {
    if (bytes.empty()) return true;
    auto* start = const_cast<std::byte*>(bytes.data());
    check(queue_.select_card());
    if (cudaHostRegister(start, bytes.size(), cudaHostRegisterMapped | cudaHostRegisterPortable) !=
        cudaSuccess) {
      cudaGetLastError();
      return false;
    }
    pinned_.emplace_back(start);
    return true;
  }

  void begin_step(const Batch& batch) override {
    static_assert(sizeof(Place) <= sizeof(Batch::Token), "DeviceSizes counts on it");
    batch_ = &batch;
    size_t end = 0;
    // Returns the room for a table in the host's memory, and its address on the GPU.
    const auto add_table = [&]<typename Entry>(std::type_identity<Entry>, size_t count) {
      const size_t first = std::exchange(end, end + count * sizeof(Entry));
      return std::pair(reinterpret_cast<Entry*>(host_tables_.data() + first),
                       reinterpret_cast<const Entry*>(tables_.get() + first));
    };
    const auto [places, places_on_gpu] = add_table(std::type_identity<Place>(), batch.tokens.size());
    const auto [runs, runs_on_gpu] = add_table(std::type_identity<Batch::Run>(), batch.runs.size());
    for (size_t index = 0; index < batch.runs.size(); ++index) {
      Batch::Run& run = runs[index] = batch.runs[index];
      const auto [pages, pages_on_gpu] = add_table(std::type_identity<uint32_t>(), run.sequence.pages.size());
      std::ranges::copy(run.sequence.pages, pages);
      run.sequence.pages = {pages_on_gpu, run.sequence.pages.size()};
      for (size_t position = run.positions.begin; position < run.positions.end; ++position) {
        places[run.token_at(position)] = {static_cast<uint32_t>(position),
                                          static_cast<uint32_t>(run.sequence.index), pages_on_gpu,
                                          runs_on_gpu + index};
      }
    }
    upload(tables_.get(), {host_tables_.data(), end});
    step_tables_ = {places_on_gpu, runs_on_gpu};
    steps_.places = places_on_gpu;
  }

  void upload(void* to, std::span<const std::byte> from) override {
    launch_steps();
    start_copy({static_cast<std::byte*>(to), from.data(), from.size()}, queue_.stream());
  }

  void attend(const Attention& attention) override { launch_attention(after_steps(), attention, work()); }
  void route(const Routing& routing) override {
    launch_steps();
    launch_routing(queue_, routing);
  }
  void apply_experts(const RoutedFfn& ffn) override {
    launch_steps();
    products_.launch(ffn);
    add_step(ChosenSum{ffn.sum, ffn.outputs, ffn.choices, ffn.outputs.count / ffn.sum.count}, ffn.sum.count);
  }
  void apply_delta_rule(const DeltaRule& rule) override { launch_delta_rule(after_steps(), rule); }
  void score_positions(const IndexScores& index) override { launch_index_scores(after_steps(), index); }
  void choose_positions(const IndexScores& index, size_t top_k, uint32_t* chosen) override {
    launch_top_k(after_steps(), index, top_k, chosen);
  }
  void pool_rows(const Pooling& pooling) override { launch_pooling(after_steps(), pooling); }
  void convolve(const Convolution& convolution) override { launch_convolution(after_steps(), convolution); }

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
  void gate_heads(Rows values, Rows gates) override {
    add_step(Elementwise{gates, values, kernels::Activation::kSigmoid, values.data, values.stride},
             values.count);
  }
  void scale_inputs(Rows in, const float* factors, Rows out) override {
    add_step(Elementwise{in, out, std::nullopt, factors}, in.count);
  }
  void activate(kernels::Activation activation, Rows values) override {
    add_step(Elementwise{values, values, activation}, values.count);
  }
  void gate_tokens(Rows in, const float* weights, float* gates) override {
    add_step(TokenGates{in, weights, gates}, in.count);
  }
  void square_heads(Rows in, Rows out) override { add_step(HeadSquares{in, out}, in.count); }
  void normalize_over_heads(const NormOverHeads& norm) override { add_step(norm, norm.values.count); }
  void mix_streams(const StreamMix& mix) override { add_step(mix, mix.out.count); }
  void update_streams(const StreamUpdate& update) override { add_step(update, update.branch.count); }
  void weigh_by_sinkhorn(const SinkhornWeights& rule) override { add_step(rule, rule.streams.count); }
  void weigh_by_softmax(const SoftmaxWeights& rule) override { add_step(rule, rule.streams.count); }
  void gate_by_match(const MatchGate& gate) override { add_step(gate, gate.keys.count); }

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

  void start_upload(size_t ticket, std::span<const RowCopy> pieces) override {
    check(queue_.select_card());
    for (const RowCopy& piece : pieces) start_copy(piece, background_.get());
    Event& arrived = uploads_[ticket];
    if (!arrived) arrived = make_event();
    check(cudaEventRecord(arrived.get(), background_.get()));
  }

  bool has_arrived(size_t ticket) override {
    const cudaError_t status = cudaEventQuery(uploads_.at(ticket).get());
    if (status != cudaErrorNotReady) check(status);
    return status == cudaSuccess;
  }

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

  /// For a kernel that reads the rows of other tokens, and so cannot join the steps.
  StepContext after_steps() {
    launch_steps();
    return {queue_, *batch_, step_tables_};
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
  Stream background_ = make_stream();  ///< For uploads, which no work waits for.
  Event waited_for_ = make_event();
  std::array<StreamBuffer, kStreamBuffers> buffers_;
  std::map<size_t, Event> uploads_;  ///< By ticket.
  ProductLauncher products_;
  TokenSteps steps_{};
  const Batch* batch_ = nullptr;
  StepTables step_tables_{};
};

}  // namespace
}  // namespace numoe::backend::cuda

std::unique_ptr<numoe::backend::Accelerator> numoe::backend::open_gpu(size_t number,
                                                                      const DeviceSizes& sizes) {
  find_card(number);  // It also selects the card.
  return std::make_unique<cuda::CudaBackend>(static_cast<int>(number), sizes);
}
