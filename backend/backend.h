#pragma once

#include <initializer_list>

#include "backend/operations.h"
#include "backend/stream_operations.h"
#include "base/error.h"
#include "base/function_ref.h"

namespace numoe::backend {

/// Where a run of layers computes.
enum class Device { kCpu, kGpu };
inline constexpr size_t kDeviceCount = 2;

/// What some models need, and some back ends lack.
enum class Feature {
  kAttentionGate,
  kDeltaRule,
  kIndexer,
  kScaledInputs,
  kSharedExpertGate,
  kManyExperts,
  kSinks,
  kExpertBiases,
  kNormOverHeads,
  kCompression,
  kStreams,
  kLatentExperts
};

/// Says why a model cannot run on the GPU, though it may on the CPUs.
class Unusable : public Error {
  using Error::Error;
};

/// Throws Unusable if the device's back end lacks the feature. A block asks while it is built.
void require(Device device, Feature feature);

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

  /// Returns when all that was asked so far is done. What `meanwhile` asks keeps the device busy after that.
  virtual void wait(FunctionRef<void()> meanwhile) = 0;
  void wait() {
    wait([] {});
  }

  // Each of these requires its Feature.
  /// values ⊙= sigmoid(gates). Overwrites the gates.
  virtual void gate_heads(Rows values, Rows gates);
  virtual void apply_delta_rule(const DeltaRule& rule);
  virtual void score_positions(const IndexScores& index);
  /// Top-k of the scores, for each token of the step into its `top_k` entries of `chosen`.
  virtual void choose_positions(const IndexScores& index, size_t top_k, uint32_t* chosen);
  /// out[t] = in[t] ⊙ factors.
  virtual void scale_inputs(Rows in, const float* factors, Rows out);
  /// gates[t] = sigmoid(weights · in[t]).
  virtual void gate_tokens(Rows in, const float* weights, float* gates);
  virtual void pool_rows(const Pooling& pooling);
  /// out[t][h] = the mean square of head h of in[t].
  virtual void square_heads(Rows in, Rows out);
  virtual void normalize_over_heads(const NormOverHeads& norm);
  virtual void activate(kernels::Activation activation, Rows values);
  virtual void mix_streams(const StreamMix& mix);
  virtual void update_streams(const StreamUpdate& update);
  virtual void weigh_by_sinkhorn(const SinkhornWeights& rule);
  virtual void weigh_by_softmax(const SoftmaxWeights& rule);
  virtual void gate_by_match(const MatchGate& gate);
  virtual void convolve(const Convolution& convolution);

 private:
  virtual void add_product(const Product& product) = 0;
  virtual void run_products() = 0;
};

}  // namespace numoe::backend
