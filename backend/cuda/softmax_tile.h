#pragma once

#include "backend/cuda/score_tile.h"
#include "backend/operations.h"
#include "kernels/softmax_merge.h"

namespace numoe::backend::cuda {

/// A tile of queries with the state of their softmax, in shared memory. Queries beyond `count` repeat the
/// last one.
template <typename Scores>
struct SoftmaxTile : Scores {
  using Scores::kQueries;
  using Scores::scores;

  const std::byte* values[kPositions];
  FourFloats* partials[kQueries];
  uint2 visible[kQueries];  ///< The first position and the end.
  kernels::SoftmaxBlend blends[kQueries];
  kernels::SoftmaxPart parts[kQueries];
  unsigned count;

  /// Turns the block that starts at position `first` into weights, which take the place of the scores, and
  /// works out how it joins the earlier ones.
  __device__ void weigh(const Attention& attention, const KeySource& source, unsigned first) {
    this->score(source.keys.format, static_cast<unsigned>(source.keys.width));
    __syncthreads();
    for (unsigned query = threadIdx.x / 8; query < kQueries; query += kAttentionThreads / 8)
      exponentiate(query, first, attention.scale);
    __syncthreads();
  }

 private:
  /// Eight threads share a query.
  __device__ void exponentiate(unsigned query, unsigned first, float scale) {
    const auto is_visible = [&](unsigned i) {
      return first + i >= visible[query].x && first + i < visible[query].y;
    };
    kernels::SoftmaxPart part{-INFINITY, 0};
    for (unsigned i = threadIdx.x % 8; i < kPositions; i += 8) {
      if (is_visible(i)) part.largest = fmaxf(part.largest, scores[i][query] * scale);
    }
    for (int lanes = 4; lanes > 0; lanes /= 2)
      part.largest = fmaxf(part.largest, from_partner(part.largest, lanes));
    for (unsigned i = threadIdx.x % 8; i < kPositions; i += 8) {
      float& weight = scores[i][query];
      weight = is_visible(i) ? kernels::exponential(weight * scale - part.largest) : 0;
      part.sum += weight;
    }
    for (int lanes = 4; lanes > 0; lanes /= 2) part.sum += from_partner(part.sum, lanes);
    if (threadIdx.x % 8 == 0) blends[query] = kernels::merge_parts(parts[query], part);
  }
};

}  // namespace numoe::backend::cuda
