// What a back end can be asked to compute. Every back end gives the bits of the portable CPU kernels, but
// for attention over an f16 or q8_0 cache, where the vector kernels use fixed point and a GPU uses f16.

#pragma once

#include <algorithm>
#include <array>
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
  const float* bias = nullptr;  ///< If set, it is a LayerNorm.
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

/// sum = (gate · sum + factor · norm(addend)) · scale. The norm overwrites the addend.
struct Addition {
  Rows sum;
  Rows addend;
  Norm norm = {};
  float factor = 1;
  float scale = 1;
  const float* gates = nullptr;  ///< One for each token. Null for all ones.
};

/// out[t] = the sum of weight · row over the token's `count` terms, in their order.
struct WeightedSum {
  struct Term {
    const float* row;
    float weight;
  };

  Rows out;
  const Term* terms;  ///< In the host's memory.
  size_t count;
};

/// The cached rows that a query attends to, as a range of *entries*. An entry is the row of that number,
/// unless sparse attention has chosen `top_k` of more.
struct Visibility {
  size_t window = SIZE_MAX;
  size_t top_k = SIZE_MAX;
  const uint32_t* chosen = nullptr;  ///< `top_k` choices for each token that has to choose.
  /// A choice is of this many neighbouring rows. Those of the latest, unfinished group are always visible.
  size_t group = 1;
  size_t ratio = 1;  ///< The cache's.

  [[nodiscard]] constexpr size_t rows(size_t position) const {
    return ratio == 1 ? position + 1 : (position + 1) / ratio;
  }
  [[nodiscard]] constexpr bool chooses(size_t position) const {
    return top_k != SIZE_MAX && rows(position) >= (top_k + 1) * group;
  }
  [[nodiscard]] constexpr Range entries(size_t position) const {
    const size_t end = rows(position);
    return chooses(position) ? Range{0, top_k * group + end % group}
                             : Range{end - std::min(end, window), end};
  }
  /// Requires a token that chooses.
  [[nodiscard]] constexpr size_t row_of(size_t token, size_t position, size_t entry) const {
    if (group == 1) return chosen[token * top_k + entry];
    return (entry / group < top_k ? chosen[token * top_k + entry / group] : rows(position) / group) * group +
           entry % group;
  }
};

struct KeySource {
  CacheView keys;
  CacheView values;  ///< May be the keys, of which the first `value_size` columns then count.
  Visibility visibility = {};
};

/// Causal softmax(scale · q · Kᵀ) · V for every token of the step, as flash attention.
struct Attention {
  /// Up to here, a query's positions may be divided among threads and ranks. Above, there are queries for
  /// all.
  static constexpr size_t kMostSplitTokens = 16;

  /// One softmax covers them all. Their rows are alike in type and width.
  std::array<KeySource, 2> all_sources;
  size_t value_size;
  size_t group;  ///< The query heads that read each KV head.
  float scale;
  /// For each head, a score that joins its softmax with a value of 0.
  const float* sinks = nullptr;
  Range heads = {};   ///< This rank's query heads.
  Rows queries = {};  ///< With room for all heads.
  Rows out = {};      ///< Likewise.

  [[nodiscard]] constexpr const KeySource& first() const { return all_sources[0]; }
  [[nodiscard]] constexpr std::span<const KeySource> sources() const {
    return {all_sources.data(), all_sources[1].keys.width != 0 ? 2U : 1U};
  }
  /// Whether the token has its own choice of rows in any source, and so shares no tile with others.
  [[nodiscard]] bool chooses(size_t position) const {
    return std::ranges::any_of(sources(),
                               [&](const KeySource& source) { return source.visibility.chooses(position); });
  }
  /// What turns a head's values, merged over all its rows, into its output.
  [[nodiscard]] constexpr float final_factor(kernels::SoftmaxPart part, size_t head) const {
    const float kept = sinks != nullptr ? kernels::merge_parts(part, {sinks[head], 1}).own_factor : 1;
    return kept / part.sum;
  }
  /// Of all sources.
  [[nodiscard]] constexpr size_t entry_count(size_t position) const {
    size_t count = 0;
    for (const KeySource& source : sources()) count += source.visibility.entries(position).size();
    return count;
  }
};

/// For sparse attention: scores[t][r] = Σ over heads of weight · max(0, query · key r), as far as token t
/// sees.
struct IndexScores {
  const Batch::Run& run;
  Range asking;  ///< The positions of the tokens, each of which has a row of `scores`.
  Range scored;  ///< The columns to fill.
  Rows queries;
  Rows head_weights;  ///< Without columns, they are all 1.
  CacheView keys;
  Rows scores;

  [[nodiscard]] size_t heads() const { return queries.width / keys.width; }
  [[nodiscard]] size_t visible_keys(size_t position) const { return (position + 1) / keys.ratio; }
};

/// Makes a row of a compressed cache whenever a token completes a group of its `ratio` positions: a weighted
/// mean of their values, by a softmax of their gates in each channel. Then it is normalised and rotated.
struct Pooling {
  History values;
  History gates;             ///< Without columns, all weigh the same.
  const float* gate_biases;  ///< A row for each place in a group.
  /// If set, rows are twice as wide. A group has their second halves, and the first halves of the group
  /// before.
  bool overlaps;
  Norm norm;
  Rotary rope;  ///< The rotations are those of each group's last token.
  CacheView pooled;

  /// The positions behind the row that this one completes.
  [[nodiscard]] constexpr Range members(size_t last) const {
    return {last + 1 - std::min(last + 1, (overlaps ? 2 : 1) * pooled.ratio), last + 1};
  }
  /// Where a member's values and gates for that row begin.
  [[nodiscard]] constexpr size_t first_column(size_t last, size_t member) const {
    return overlaps && member + pooled.ratio > last ? pooled.width : 0;
  }
  [[nodiscard]] constexpr const float* biases_of(size_t member) const {
    return gate_biases + member % pooled.ratio * gates.rows.width;
  }
};

/// RMSNorm over all of a token's heads at once, of which this rank has some.
struct NormOverHeads {
  Rows values;
  const float* weight;  ///< Of these columns.
  Rows mean_squares;    ///< Of each head of the model.
  float epsilon;
};

/// The sizes of the delta rule. A *head* here is a key head with its `group` value heads.
struct DeltaShape {
  /// A card keeps a strip of the state in its shared memory.
  static constexpr size_t kMostKeysOnCard = 256;

  size_t group;
  size_t key_size;
  size_t value_size;
  size_t taps;  ///< Of the convolution.
  /// In DeltaNet each value head has a decay. In Kimi delta attention (KDA) each key channel has one.
  bool decays_by_key = false;

  [[nodiscard]] constexpr size_t head_values() const { return group * value_size; }
  /// A head's query, key and values, which are convolved side by side.
  [[nodiscard]] constexpr size_t head_channels() const { return 2 * key_size + head_values(); }
  [[nodiscard]] constexpr size_t head_decays() const { return decays_by_key ? key_size : group; }
  /// For each value head a strength (β), then the decays (α).
  [[nodiscard]] constexpr size_t head_rates() const { return group + head_decays(); }
  [[nodiscard]] constexpr size_t strips() const { return ceil_div(value_size, kernels::kDeltaColumns); }
  [[nodiscard]] constexpr size_t strip_size() const { return key_size * kernels::kDeltaColumns; }
};

/// Up to three, whose columns follow each other in each head.
struct Histories {
  std::array<History, 3> parts;
  size_t count = 0;

  [[nodiscard]] constexpr const History* begin() const { return parts.data(); }
  [[nodiscard]] constexpr const History* end() const { return parts.data() + count; }
  const History& operator[](size_t index) const { return parts[index]; }
};

/// The gated delta rule between its projections: the convolution, the recurrence, the norm and the gate.
///
/// A state cannot be truncated, so the stored one covers only a sequence's settled positions. The projections
/// of later ones are cached, and the next step replays those that still count.
struct DeltaRule : DeltaShape {
  static constexpr float kEpsilon =
      1e-6F;  ///< Of the L2 norm of queries and keys. GGUF files have no key for it.

  Range heads;
  Histories channels;
  Histories rates;
  CacheView states;
  const float* convolution;  ///< Head by head, then tap by tap.
  /// A decay is exp(scale · softplus(α + bias)). Both are for this rank's heads.
  const float* decay_scales;
  const float* decay_biases;
  Norm norm;
  float* convolved;  ///< Room for the channels and rates of each head and unsettled position.
  Rows gates;
  kernels::Activation gate_activation = kernels::Activation::kSilu;
  float least_log_decay = 0;  ///< If set, a decay is exp(it · σ(-scale · (α + bias))) instead.
  /// If set, the result has the first value head of every key head, then the second of each, and so on.
  bool tiles_values = false;
  Rows out = {};

  /// A head's query, key, values, strengths and decays, for one of the step's unsettled positions.
  [[nodiscard]] constexpr float* convolved_row(size_t head, size_t entry, size_t entries) const {
    return convolved + ((head - heads.begin) * entries + entry) * (head_channels() + head_rates());
  }
  /// The weights of a head's channels for the position `age` before a token's own.
  [[nodiscard]] constexpr const float* tap(size_t head, size_t age) const {
    return convolution + ((head - heads.begin + 1) * taps - 1 - age) * head_channels();
  }
  [[nodiscard]] constexpr float* result(size_t token, size_t head, size_t member) const {
    return out.row(token) + (tiles_values ? member * (out.width / group) + head * value_size
                                          : (head * group + member) * value_size);
  }
};

}  // namespace numoe::backend
