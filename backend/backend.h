#pragma once

#include <initializer_list>

#include "backend/operations.h"
#include "backend/routing.h"
#include "backend/stream_operations.h"
#include "base/function_ref.h"

namespace numoe::backend {

/// Where a run of layers computes: on the CPUs, or on one of a load's cards, which follow in their order.
enum class Device : uint8_t { kCpu };
inline constexpr size_t kMostCards = 16;
inline constexpr size_t kDeviceCount = 1 + kMostCards;

constexpr Device device_of_card(size_t card) { return static_cast<Device>(1 + card); }
/// Requires a card.
constexpr size_t card_of(Device device) { return static_cast<size_t>(device) - 1; }

/// The operations that blocks are made of. They take effect in the order of the calls, but perhaps only
/// later: until a `wait`, the caller must leave alone the host's memory that they use.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Says where the step's tokens are in the KV cache. Requires that all earlier work is done.
  virtual void begin_step(const Batch& batch) = 0;
  /// Copies from the host's memory to this device's.
  virtual void upload(void* to, std::span<const std::byte> from) = 0;

  /// Keeps a product for the next `multiply`.
  void add(const Product& product) {
    if (!product.weights->rows.empty() && product.output.count != 0) add_product(product);
  }
  /// Runs these products and those that were added as one job, in any order.
  void multiply(std::initializer_list<Product> products = {}) {
    for (const Product& product : products) add(product);
    run_products();
  }

  /// Requires as many tokens in each. One may read what a later one with as many heads overwrites.
  virtual void transform(std::initializer_list<HeadTransform> transforms) = 0;
  void copy(Rows from, Rows to) { transform({{from, to}}); }
  virtual void accumulate(const Addition& addition) = 0;
  virtual void sum(const WeightedSum& sum) = 0;
  virtual void attend(const Attention& attention) = 0;
  virtual void route(const Routing& routing) = 0;

  /// Returns when all that was asked so far is done. What `meanwhile` asks keeps the device busy after that.
  virtual void wait(FunctionRef<void()> meanwhile) = 0;
  void wait() {
    wait([] {});
  }

  /// values ⊙= sigmoid(gates). Overwrites the gates.
  virtual void gate_heads(Rows values, Rows gates) = 0;
  virtual void apply_delta_rule(const DeltaRule& rule) = 0;
  virtual void score_positions(const IndexScores& index) = 0;
  /// Top-k of the scores, for each token of the step into its `top_k` entries of `chosen`.
  virtual void choose_positions(const IndexScores& index, size_t top_k, uint32_t* chosen) = 0;
  /// out[t] = in[t] ⊙ factors.
  virtual void scale_inputs(Rows in, const float* factors, Rows out) = 0;
  /// gates[t] = sigmoid(weights · in[t]).
  virtual void gate_tokens(Rows in, const float* weights, float* gates) = 0;
  virtual void pool_rows(const Pooling& pooling) = 0;
  /// out[t][h] = the mean square of head h of in[t].
  virtual void square_heads(Rows in, Rows out) = 0;
  virtual void normalize_over_heads(const NormOverHeads& norm) = 0;
  virtual void activate(kernels::Activation activation, Rows values) = 0;
  virtual void mix_streams(const StreamMix& mix) = 0;
  virtual void update_streams(const StreamUpdate& update) = 0;
  virtual void weigh_by_sinkhorn(const SinkhornWeights& rule) = 0;
  virtual void weigh_by_softmax(const SoftmaxWeights& rule) = 0;
  virtual void gate_by_match(const MatchGate& gate) = 0;
  virtual void convolve(const Convolution& convolution) = 0;

 private:
  virtual void add_product(const Product& product) = 0;
  virtual void run_products() = 0;
};

}  // namespace numoe::backend
