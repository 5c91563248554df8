#pragma once

// Operations on a residual of several *streams*, which lie side by side in each token's row.

#include "backend/kv_cache.h"

namespace numoe::backend {

inline constexpr size_t kMostStreams = 16;

/// out = Σ over i of weights[i] · stream i. With no columns of weights, it is their mean.
struct StreamMix {
  Rows streams;
  Rows weights;
  Rows out;
};

/// stream j = gain_scale · gains[j] · branch + Σ over i of mixes[i][j] · stream i. With no columns of mixes,
/// each stream keeps itself.
struct StreamUpdate {
  Rows streams;
  Rows branch;
  Rows gains;
  float gain_scale;
  Rows mixes = {};
};

/// The weights of manifold-constrained hyper-connections (mHC), from a projection of the streams. A token
/// gets one for reading each stream. If its row has room, it also gets their gains, and mixes that Sinkhorn's
/// rounds have made nearly doubly stochastic.
struct SinkhornWeights {
  Rows streams;
  size_t count;
  Rows projections;  ///< Partial sums side by side, of the streams before their norm.
  const float* biases;
  const float* scales;  ///< One for each of the three kinds.
  float norm_epsilon;
  float epsilon;
  size_t rounds;
  Rows weights;
};

/// weights = softmax over the streams of query · RMSNorm(stream).
struct SoftmaxWeights {
  Rows streams;
  const float* query;
  float norm_epsilon;
  Rows weights;
};

/// With a = key · query / √width, each stream's key becomes σ(±√|a|) · value.
struct MatchGate {
  static constexpr float kLeastMatch = 1e-6F;  ///< Of |a|.

  Rows keys;
  Rows queries;
  Rows value;
};

/// out = silu of a causal convolution of each channel, whose taps are `dilation` positions apart.
struct Convolution {
  History input;
  const float* weights;  ///< Tap by tap, the earliest first.
  size_t dilation;
  Rows out;

  /// How many taps have a position to read.
  [[nodiscard]] constexpr size_t taps_at(size_t position) const {
    return std::min(input.reach, position) / dilation + 1;
  }
  /// The weights for the position that is `age` taps before a token's own.
  [[nodiscard]] constexpr const float* tap(size_t age) const {
    return weights + (input.reach / dilation - age) * out.width;
  }
};

/// The rows of a table of embeddings that each token's n-grams hash to.
struct NgramHash {
  History ids;                           ///< With room for the step's, which floats hold exactly.
  uint32_t boundary;                     ///< A token that stands for itself and all before it.
  std::span<const int64_t> multipliers;  ///< For each token of the longest n-gram, the latest first.
  /// Each head's part of the table. Equally many take the pairs of tokens, the triples and so on.
  std::span<const Range> heads;
  uint32_t* rows;  ///< Token by token.
};

}  // namespace numoe::backend
