#pragma once

#include <vector>

#include "engine/blocks/connection.h"
#include "engine/blocks/gathered_product.h"
#include "engine/blocks/vocabulary.h"
#include "engine/load/keys.h"

namespace numoe::engine {

/// Adds to the streams what a huge table holds for the last few tokens. Each head hashes an n-gram to a row,
/// and the rows side by side give a key and a value. A stream takes the value as far as it matches the key,
/// and also a convolution of what it took at earlier positions.
///
/// Exchanges: the table's rows; then the key and the value.
class NgramEmbedding final : public Prelude {
 public:
  NgramEmbedding(const Weights& weights, const Keys& keys, size_t streams);

  void apply(const Pass& pass, Rows streams) override;

 private:
  std::vector<int64_t> multipliers_;
  std::vector<Range> heads_;
  size_t row_size_;
  Embedding table_;
  GatheredProduct key_;
  GatheredProduct value_;
  Projections projections_;
  Norm key_norm_;
  Norm query_norm_;
  Norm convolution_norm_;
  backend::NgramHash hash_;
  backend::Convolution convolution_;
  float* looked_up_;  ///< In the host's memory, as the table is.
  float* input_;      ///< The same on the layer's device.
};

}  // namespace numoe::engine
