#pragma once

#include <array>

#include "backend/accelerator.h"
#include "backend/rehearsal/rehearsal.h"

namespace numoe::backend {

/// A GPU for forecasts. It computes nothing, but knows until when it would be busy, and makes the host's
/// schedule wait for that. docs/internals.md has its assumptions.
class ModelledCard final : public Accelerator {
 public:
  ModelledCard(CardSpeeds speeds, Schedule& host, RehearsedRoutes& routes, StreamBalance rates)
      : speeds_(speeds), host_(host), routes_(routes), rates_(rates) {}

  void begin_step(const Batch& batch) override;
  void wait(FunctionRef<void()> meanwhile) override;
  void attend(const Attention& attention) override;
  void route(const Routing& routing) override;
  void apply_experts(const RoutedFfn& ffn) override;
  void apply_delta_rule(const DeltaRule& rule) override;
  void score_positions(const IndexScores& index) override;
  void stream(size_t buffer, std::span<const RowCopy> pieces, FunctionRef<void()> use) override;
  void wait_for_stream(size_t buffer) override { wait_until(buffers_[buffer].filled); }

  void upload(void* /*to*/, std::span<const std::byte> from) override { launch(from.size()); }
  void choose_positions(const IndexScores& index, size_t /*top_k*/, uint32_t* /*chosen*/) override {
    launch(bytes_of(index.scores));
  }
  void pool_rows(const Pooling& pooling) override { launch(bytes_of(pooling.values.rows)); }
  void convolve(const Convolution& convolution) override { launch(2 * bytes_of(convolution.out)); }

  void transform(std::initializer_list<HeadTransform> transforms) override {
    for (const HeadTransform& step : transforms) pass_over(step.in);
  }
  void accumulate(const Addition& addition) override { pass_over(addition.sum); }
  void sum(const WeightedSum& sum) override { pass_over(sum.out, sum.count); }
  void gate_heads(Rows values, Rows /*gates*/) override { pass_over(values); }
  void scale_inputs(Rows in, const float* /*factors*/, Rows /*out*/) override { pass_over(in); }
  void gate_tokens(Rows in, const float* /*weights*/, float* /*gates*/) override { pass_over(in); }
  void square_heads(Rows in, Rows /*out*/) override { pass_over(in); }
  void normalize_over_heads(const NormOverHeads& norm) override { pass_over(norm.values); }
  void activate(kernels::Activation /*activation*/, Rows values) override { pass_over(values); }
  void mix_streams(const StreamMix& mix) override { pass_over(mix.streams); }
  void update_streams(const StreamUpdate& update) override { pass_over(update.streams); }
  void weigh_by_sinkhorn(const SinkhornWeights& rule) override { pass_over(rule.streams); }
  void weigh_by_softmax(const SoftmaxWeights& rule) override { pass_over(rule.streams); }
  void gate_by_match(const MatchGate& gate) override { pass_over(gate.keys); }

  [[nodiscard]] std::span<std::byte> memory() const override { return {}; }
  void copy_now(const RowCopy& /*rows*/) const override {}
  [[nodiscard]] bool pin(std::span<const std::byte> /*bytes*/) override { return true; }
  // A cache's uploads are taken to be free.
  void start_upload(size_t /*ticket*/, std::span<const RowCopy> /*pieces*/) override {}
  bool has_arrived(size_t /*ticket*/) override { return true; }
  double measure_stream(std::span<const std::byte> /*from*/) override { return speeds_.link_bytes; }

 private:
  struct StreamBuffer {
    double filled = 0;
    double used = 0;
  };

  static size_t bytes_of(Rows rows) { return rows.count * rows.width * sizeof(float); }

  void add_product(const Product& product) override;
  void run_products() override;
  void add_matrix(const Matrix& weights, size_t tokens);
  /// Operations on a token's own rows share a launch.
  void pass_over(Rows rows, size_t reads = 1);
  void launch(size_t bytes, double cycles = 0, size_t kernels = 1);
  [[nodiscard]] double now() const { return host_.seconds_until_event + host_.seconds_after; }
  void wait_until(double time) { host_.seconds_after += std::max(0.0, time - now()); }

  CardSpeeds speeds_;
  Schedule& host_;
  RehearsedRoutes& routes_;
  StreamBalance rates_;
  const Batch* batch_ = nullptr;
  // On the host's clock, which leaves out its waits for other ranks.
  double busy_until_ = 0;
  double copying_until_ = 0;
  std::array<StreamBuffer, kStreamBuffers> buffers_;
  bool has_open_launch_ = false;
  // Of the products that were added.
  size_t product_bytes_ = 0;
  double product_cycles_ = 0;
  size_t product_kernels_ = 0;
};

}  // namespace numoe::backend
