// What a back end can be asked to compute. Every back end gives the bits of the portable CPU kernels, but
// for attention over an f16 or q8_0 cache, where the vector kernels use fixed point.

#pragma once

#include <cstdint>
#include <span>

#include "backend/kv_cache.h"
#include "backend/tensors.h"
#include "kernels/kernel_set.h"
#include "kernels/softmax_merge.h"

namespace numoe::backend {

/// Fetching a weight from memory takes a CPU about as long as multiplying it with this many tokens.
inline constexpr size_t kFetchCost = 4;

/// Row i of `output` gets weights · (row i of `input`), in the columns of the weights' owned rows.
struct Product {
  const Matrix* weights;
  Rows input;
  Rows output;
  const Matrix* up = nullptr;  ///< If set, the output is glu(weights · input, up · input).
  kernels::Glu glu = {};
  const uint32_t* picks = nullptr;  ///< If set, row i of the output is made from row picks[i] of the input.
};

/// RMSNorm of the first `size` values. With a size of 0 it does nothing.
struct Norm {
  size_t size = 0;
  const float* weight = nullptr;  ///< Null for all ones.
  float epsilon = 0;
  const float* bias = nullptr;  ///< If set, it is a LayerNorm. Requires Feature::kIndexer.
};

/// RoPE on the values from `first` on. With no pairs it does nothing.
struct Rotary {
  const kernels::Rotation* rotations = nullptr;  ///< `pairs` for each token.
  size_t pairs = 0;
  kernels::RopePairing pairing = {};
  size_t first = 0;
};

/// Copies each head of each token, applying a norm and RoPE, and stores it in the KV cache if there is one.
struct HeadTransform {
  Rows in;
  Rows out = in;
  Norm norm = {};
  Rotary rope = {};
  CacheView cache = {};
  size_t size = in.width;  ///< Of a head.
  size_t heads = 1;
  size_t in_period = size;  ///< From one head to the next.
  size_t out_period = size;
};

/// sum = (sum + factor · norm(addend)) · scale. The norm overwrites the addend.
struct Addition {
  Rows sum;
  Rows addend;
  Norm norm = {};
  float factor = 1;
  float scale = 1;
};

/// out[t] = the sum of weight · row over the token's `count` terms, in their order.
struct WeightedSum {
  static constexpr size_t kUsualMostTerms = 64;  ///< More require Feature::kManyExperts.
  struct Term {
    const float* row;
    float weight;
  };

  Rows out;
  const Term* terms;  ///< In the host's memory.
  size_t count;
};

/// The positions that a query attends to, as a range of *entries*. An entry is the position of that number,
/// unless sparse attention has chosen `top_k` of more positions.
struct Visibility {
  size_t window = SIZE_MAX;
  size_t top_k = SIZE_MAX;
  const uint32_t* chosen = nullptr;  ///< `top_k` positions for each token that has to choose.

  [[nodiscard]] bool chooses(size_t position) const { return position >= top_k; }
  [[nodiscard]] Range entries(size_t position) const {
    return {position + 1 - std::min(position + 1, window), std::min(position + 1, top_k)};
  }
};

/// Causal softmax(scale · q · Kᵀ) · V for every token of the step, as flash attention.
struct Attention {
  /// Up to here, a query's positions may be divided among threads and ranks. Above, there are queries for
  /// all.
  static constexpr size_t kMostSplitTokens = 16;

  CacheView keys;
  CacheView values;  ///< May be the keys, of which the first `value_size` columns then count.
  size_t value_size;
  size_t group;  ///< The query heads that read each KV head.
  float scale;
  Visibility visibility;
  Range heads = {};   ///< This rank's query heads.
  Rows queries = {};  ///< With room for all heads.
  Rows out = {};      ///< Likewise.
};

/// For sparse attention: scores[t][p] = Σ over heads of weight · max(0, query · key p), as far as token t
/// sees.
struct IndexScores {
  const Batch::Run& run;
  Range asking;  ///< The positions of the tokens, each of which has a row of `scores`.
  Range scored;  ///< The columns to fill.
  Rows queries;
  Rows head_weights;
  CacheView keys;
  Rows scores;
};

/// The sizes of gated DeltaNet. A *head* here is a key head with its `group` value heads.
struct DeltaShape {
  size_t group;
  size_t key_size;
  size_t value_size;
  size_t taps;  ///< Of the convolution.

  [[nodiscard]] size_t head_values() const { return group * value_size; }
  /// A head's query, key and values, which are convolved side by side.
  [[nodiscard]] size_t head_channels() const { return 2 * key_size + head_values(); }
  /// For each value head a strength (β), then for each a decay (α).
  [[nodiscard]] size_t head_rates() const { return 2 * group; }
  [[nodiscard]] size_t strips() const { return ceil_div(value_size, kernels::kDeltaColumns); }
  [[nodiscard]] size_t strip_size() const { return key_size * kernels::kDeltaColumns; }
};

/// Gated DeltaNet between its projections: the convolution, the recurrence, the norm and the gate.
///
/// A state cannot be truncated, so the stored one covers only a sequence's settled positions. The projections
/// of later ones are cached, and the next step replays those that still count.
struct DeltaRule : DeltaShape {
  /// A projection of the step's tokens, and the latest rows of it from earlier steps.
  struct Projection {
    Rows rows;
    CacheView earlier;
  };

  Range heads;
  Projection channels;
  Projection rates;
  CacheView states;
  const float* convolution;  ///< Head by head, then tap by tap.
  const float* decay_scales;
  const float* decay_biases;
  Norm norm;
  float* convolved;  ///< Room for the channels and rates of each head and unsettled position.
  Rows gates;        ///< They become the result.
};

/// How a router chooses a token's experts from their scores.
struct RoutingRule {
  static constexpr size_t kMostGroups = 64;
  enum class Score { kSoftmax, kSigmoid };

  size_t experts;
  size_t active;
  Score score = Score::kSoftmax;
  bool normalize = true;
  float scale = 1;
  size_t groups = 1;  ///< Of neighbouring experts. A token chooses only within its `active_groups` best.
  size_t active_groups = 1;
  std::span<const float> selection_bias = {};  ///< Counts for the choice, but not for the weights.
};

struct ExpertChoice {
  uint32_t expert;
  float weight;
};

}  // namespace numoe::backend
