#pragma once

#include <string>
#include <vector>

#include "engine/blocks/layer_stack.h"
#include "engine/load/keys.h"

namespace numoe::engine {

/// The key "hyper_connection.count".
size_t read_stream_count(const Keys& keys);

struct HyperConfig {
  size_t width;
  size_t streams;
  size_t rounds;
  float epsilon;
  float norm_epsilon;

  static HyperConfig read(const Keys& keys);
};

/// Manifold-constrained hyper-connections (mHC). Each token works out from its streams how much of each the
/// block reads, how much of the result each gets, and how they mix meanwhile. It needs no exchange.
class HyperConnection final : public Connection {
 public:
  /// Its tensors are `name` with "_fn", "_base" and "_scale". Unless it `writes`, they serve only reading.
  HyperConnection(const Weights& weights, const HyperConfig& config, const std::string& name, Norm norm,
                  bool writes = true);

  void read(const Pass& pass, Rows streams, Rows out) override;
  void write(const Pass& pass, const Activations& branch, Rows streams, const Matrix* upcoming) override;

 private:
  Norm norm_;
  std::vector<Matrix> pieces_;
  backend::SinkhornWeights rule_;
};

/// A layer whose connections and norms have their usual names.
Layer hyper_layer(const HyperConfig& config, const Weights& weights, std::unique_ptr<Block> attention,
                  std::unique_ptr<Block> ffn);

/// The norm of the streams' mean.
class StreamMean final : public StreamReader {
 public:
  explicit StreamMean(Norm norm) : norm_(norm) {}

  void read(const Pass& pass, Rows streams, Rows out) override;

 private:
  Norm norm_;
};

}  // namespace numoe::engine
