// The scores by which sparse attention chooses its positions, and their top-k.

#include "backend/cuda/half_score_tile.h"
#include "backend/cuda/sequence_kernels.h"
#include "kernels/row_loops.h"

namespace numoe::backend::cuda {
namespace {

/// Top-k goes through the scores' ranks a byte at a time, with a thread for each value of a byte.
constexpr unsigned kDigits = 256;

/// IndexScores, with all tables from the first asking token on.
struct IndexJob {
  const Place* places;
  Rows queries;
  Rows head_weights;
  CacheView keys;
  Rows scores;
  unsigned top_k;
  uint32_t* chosen;
  unsigned stretch = 0;  ///< The keys that a block scores.

  [[nodiscard]] __device__ unsigned visible_keys(unsigned token) const {
    return (places[token].position + 1) / static_cast<unsigned>(keys.ratio);
  }
};

/// Adds the tile's heads, from head `first` on, to the score of a thread's key.
template <typename Tile>
__device__ float add_heads(const IndexJob& job, const Tile& tile, unsigned first, unsigned heads,
                           float total) {
  for (unsigned head = first; head < std::min(first + Tile::kQueries, heads); ++head) {
    const float weight = job.head_weights.width != 0 ? job.head_weights.row(blockIdx.y)[head] : 1;
    const float product = tile.scores[threadIdx.x][head - first];
    total += weight / 2 * (product + fabsf(product));
  }
  return total;
}

/// A block takes one token through a stretch of keys, with a tile of its heads at a time.
template <typename Tile>
__global__ void __launch_bounds__(kAttentionThreads, 2) score_blocks(const __grid_constant__ IndexJob job) {
  __shared__ Tile tile;
  const unsigned token = blockIdx.y;
  const unsigned begin = blockIdx.x * job.stretch;
  const unsigned end = std::min(begin + job.stretch, job.visible_keys(token));
  const auto size = static_cast<unsigned>(job.keys.width);
  const auto heads = static_cast<unsigned>(job.queries.width) / size;
  float* scores = job.scores.row(token);
  wait_for_inputs();
  for (unsigned first = 0; first < heads && begin < end; first += Tile::kQueries) {
    if (threadIdx.x < Tile::kQueries)
      tile.queries[threadIdx.x] =
          job.queries.row(token) + size_t{std::min(first + threadIdx.x, heads - 1)} * size;
    tile.take_queries(size);
    for (unsigned block = begin; block < end; block += kPositions) {
      const unsigned key = block + threadIdx.x;
      const bool has_key = threadIdx.x < kPositions;
      if (has_key) tile.keys[threadIdx.x] = job.places[token].row(job.keys, 0, std::min(key, end - 1));
      tile.score(job.keys.format, size);
      __syncthreads();
      if (has_key && key < end)
        scores[key] = add_heads(job, tile, first, heads, first != 0 ? scores[key] : 0);
    }
  }
}

__device__ uint32_t unsigned_rank_of(float score) {
  return static_cast<uint32_t>(kernels::rank_of(score)) ^ 0x8000'0000U;
}

/// The rank of the least score that is chosen, and how many of that rank are.
struct Threshold {
  uint32_t rank;
  unsigned ties;
};

/// A radix select.
__device__ Threshold find_threshold(const float* scores, unsigned count, unsigned top_k) {
  __shared__ unsigned histogram[kDigits];
  Threshold found{0, top_k};
  for (int shift = 24; shift >= 0; shift -= 8) {
    histogram[threadIdx.x] = 0;
    __syncthreads();
    for (unsigned i = threadIdx.x; i < count; i += kDigits) {
      const uint32_t rank = unsigned_rank_of(scores[i]);
      if ((rank ^ found.rank) >> shift < kDigits) atomicAdd(&histogram[(rank >> shift) % kDigits], 1U);
    }
    __syncthreads();
    unsigned digit = kDigits - 1;
    for (; histogram[digit] < found.ties; --digit) found.ties -= histogram[digit];
    found.rank |= digit << shift;
    __syncthreads();
  }
  return found;
}

/// A block takes one token. Each thread lists the choices within its own stretch of the scores.
__global__ void __launch_bounds__(kDigits, 2) choose_keys(const __grid_constant__ IndexJob job) {
  __shared__ uint2 counts[kDigits];  // Of the scores above the threshold, and at it.
  const float* scores = job.scores.row(blockIdx.x);
  const unsigned count = job.visible_keys(blockIdx.x);
  const Range own = even_share(count, kDigits, threadIdx.x);
  wait_for_inputs();
  const Threshold least = find_threshold(scores, count, job.top_k);
  uint2 seen{0, 0};
  for (size_t i = own.begin; i < own.end; ++i) {
    seen.x += unsigned_rank_of(scores[i]) > least.rank ? 1 : 0;
    seen.y += unsigned_rank_of(scores[i]) == least.rank ? 1 : 0;
  }
  counts[threadIdx.x] = seen;
  __syncthreads();

  seen = {0, 0};
  for (unsigned thread = 0; thread < threadIdx.x; ++thread)
    seen = {seen.x + counts[thread].x, seen.y + counts[thread].y};
  uint32_t* next = job.chosen + size_t{blockIdx.x} * job.top_k + seen.x + std::min(seen.y, least.ties);
  for (size_t i = own.begin; i < own.end; ++i) {
    const uint32_t rank = unsigned_rank_of(scores[i]);
    if (rank > least.rank || (rank == least.rank && seen.y++ < least.ties))
      *next++ = static_cast<uint32_t>(i);
  }
}

IndexJob job_of(const StepContext& step, const IndexScores& index, size_t top_k, uint32_t* chosen) {
  const Range tokens = Range{0, index.asking.size()}.shifted(index.run.token_at(index.asking.begin));
  return {step.tables.places + tokens.begin,
          index.queries.slice(tokens),
          index.head_weights.slice(tokens),
          index.keys,
          index.scores,
          static_cast<unsigned>(top_k),
          chosen + tokens.begin * top_k};
}

}  // namespace

void launch_index_scores(const StepContext& step, const IndexScores& index) {
  // A long stretch rounds its queries less often, but there must be blocks enough.
  constexpr size_t kBlocksOfMultiprocessor = 8;
  constexpr size_t kMostStretchBlocks = 16;
  const size_t blocks = ceil_div(index.scores.width, kPositions) * index.asking.size();
  IndexJob job = job_of(step, index, 0, nullptr);
  job.stretch = static_cast<unsigned>(
      kPositions * std::clamp<size_t>(blocks / (kBlocksOfMultiprocessor * step.queue.multiprocessors()), 1,
                                      kMostStretchBlocks));
  const bool in_halves = reads_as_halves(index.keys.format) && index.keys.width <= most_key_size(kLargeTile);
  step.queue.launch(in_halves                     ? score_blocks<HalfScoreTile<kLargeTile>>
                    : index.heads() <= kSmallTile ? score_blocks<ScoreTile<kSmallTile>>
                                                  : score_blocks<ScoreTile<kLargeTile>>,
                    {ceil_div(index.scores.width, job.stretch), index.asking.size(), 1, kAttentionThreads},
                    job);
}

void launch_top_k(const StepContext& step, const IndexScores& index, size_t top_k, uint32_t* chosen) {
  step.queue.launch(choose_keys, {index.asking.size(), 1, 1, kDigits}, job_of(step, index, top_k, chosen));
}

}  // namespace numoe::backend::cuda
