#pragma once

#include "engine/blocks/attention/grouped_attention.h"
#include "engine/blocks/rms_norm.h"

namespace numoe::engine {

/// Attention with queries alone, over the keys and values that a layer of another network has cached. A token
/// asks from just after its position in the batch, as the next one would, but has no key of its own.
///
/// Exchanges: those of CausalSoftmax and HeadOutput.
class BorrowedAttention final : public Block {
 public:
  /// The weights must be placed as the lender's are.
  BorrowedAttention(const Weights& weights, const GroupedAttention& lender, size_t width, size_t heads);

  Rows apply(const Pass& pass, Rows input) override;

 private:
  size_t head_size_;
  HeadShares shares_;
  Range heads_;
  Matrix query_;
  RmsNorm query_norm_;
  Rope rope_;
  CausalSoftmax softmax_;
  HeadOutput output_;
  Rows queries_;
};

}  // namespace numoe::engine
