#pragma once

#include <string>

#include "engine/blocks/connection.h"
#include "engine/blocks/replicated_matrix.h"
#include "engine/load/keys.h"

namespace numoe::engine {

struct GatedStreamsConfig {
  size_t width;
  size_t streams;
  size_t rank;  ///< Of the gates.
  float norm_epsilon;

  static GatedStreamsConfig read(const Keys& keys);
};

/// Gated hyper-connections. With Y the streams, each normalised, and S their number, the block reads the
/// mean of σ(up · silu(down · Y / S)) ⊙ Y. Each stream gets its result times one of 2σ(inject · Y / S).
///
/// Exchanges: those of two ReplicatedMatrix.
class GatedConnection final : public Connection {
 public:
  /// Its tensors are `name` with "_norm", "_down", "_up" and, if it `writes`, "_inject".
  GatedConnection(const Weights& weights, const GatedStreamsConfig& config, const std::string& name,
                  bool writes = true);

  void read(const Pass& pass, Rows streams, Rows out) override;
  void write(const Pass& pass, const Activations& branch, Rows streams, const Matrix* upcoming) override;

 private:
  Norm norm_;
  ReplicatedMatrix down_;
  ReplicatedMatrix up_;
  Matrix inject_;
  // These have the lead's own tokens, end to end.
  Rows normalized_;
  Rows hidden_;
  Rows gates_;
  Rows gains_;
};

}  // namespace numoe::engine
