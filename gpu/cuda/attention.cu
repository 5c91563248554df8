// Attention, in the blocks and lanes of softmax_merge.h and with the sums of the portable kernels. One launch
// takes each tile of queries through each lane, and another merges the lanes.

#include <stdexcept>

#include "gpu/cuda/attention.h"
#include "gpu/cuda/cached_pairs.h"
#include "kernels/softmax_merge.h"

namespace numoe::gpu {
namespace {

using kernels::SoftmaxBlend;
using kernels::SoftmaxPart;

constexpr unsigned kPositions = kernels::kBlockPositions;
constexpr unsigned kLanes = kernels::kAttentionLanes;
/// Four for each position of a block.
constexpr unsigned kAttentionThreads = 4 * kPositions;
/// Up to here, tiles are small and stay within a token, so that there are enough of them.
constexpr size_t kFewTokens = 16;

/// Tokens in *stretches* of equal length, each of one sequence. Within a stretch and a cached head, queries
/// are numbered token by token.
struct AttentionJob {
  Attention attention;
  const Place* places;
  unsigned first_token;
  unsigned stretch_tokens;
  unsigned stretch_tiles;
  unsigned lanes;
  SoftmaxPart* parts;  ///< By token, head and lane.
  float* values;       ///< Likewise, `padded_size` of each.

  [[nodiscard]] constexpr unsigned padded_size() const {
    return static_cast<unsigned>(attention.value_size + 1) / 2 * 2;
  }
};

/// The queries of one block of threads, and what it knows of the current block of positions.
template <unsigned Queries>
struct QueryTile {
  alignas(16) float scores[kPositions][Queries];
  const std::byte* keys[kPositions];
  const std::byte* values[kPositions];
  const float* queries[Queries];
  float* partials[Queries];
  uint2 visible[Queries];  ///< The first position and the end.
  SoftmaxBlend blends[Queries];
  SoftmaxPart parts[Queries];
  size_t slots[Queries];  ///< Of the parts in the job.
  const Place* place;
  unsigned count;

  /// Queries beyond `count` repeat the last one.
  __device__ void describe(const AttentionJob& job, unsigned query) {
    const Attention& attention = job.attention;
    const auto group = static_cast<unsigned>(attention.group);
    const unsigned first = blockIdx.x % job.stretch_tiles * Queries;
    const unsigned number = std::min(first + query, job.stretch_tokens * group - 1);
    const size_t token = blockIdx.x / job.stretch_tiles * job.stretch_tokens + number / group;
    const size_t head = blockIdx.z * group + number % group;
    const Place* own_place = &job.places[job.first_token + token];
    const unsigned end = own_place->position + 1;
    queries[query] = attention.queries[job.first_token + token] + head * attention.key_size;
    visible[query] = {end > attention.window ? end - static_cast<unsigned>(attention.window) : 0, end};
    slots[query] = (token * attention.keys.heads * group + head) * job.lanes + blockIdx.y;
    partials[query] = job.values + slots[query] * job.padded_size();
    parts[query] = {0, 0};
    if (query != Queries - 1) return;
    place = own_place;
    count = number + 1 - first;
  }
};

/// Lays the queries out in pairs, index by index, so that one read gives two indices of two queries.
template <unsigned Queries>
__device__ void copy_queries(const QueryTile<Queries>& tile, unsigned size, unsigned padded, float2* pairs) {
  for (unsigned index = threadIdx.x; index < padded; index += kAttentionThreads) {
#pragma unroll
    for (unsigned query = 0; query < Queries; query += 2) {
      pairs[query / 2 * padded + index] =
          index < size ? float2{tile.queries[query][index], tile.queries[query + 1][index]} : float2{0, 0};
    }
  }
}

/// A thread has two of a score's eight sums.
template <unsigned Queries, typename Reader>
__device__ void score(QueryTile<Queries>& tile, const float2* pairs, unsigned padded, Reader read) {
  const unsigned position = threadIdx.x / 4;
  const std::byte* key = tile.keys[position];
  std::array<float2, Queries> sums{};
#pragma unroll 8
  for (unsigned index = threadIdx.x % 4 * 2; index < padded; index += 8) {
    const float2 values = read(key, index);
#pragma unroll
    for (unsigned query = 0; query < Queries; query += 2) {
      const float4 both = *reinterpret_cast<const float4*>(&pairs[query / 2 * padded + index]);
      sums[query] = {fmaf(values.x, both.x, sums[query].x), fmaf(values.y, both.z, sums[query].y)};
      sums[query + 1] = {fmaf(values.x, both.y, sums[query + 1].x),
                         fmaf(values.y, both.w, sums[query + 1].y)};
    }
  }
#pragma unroll
  for (unsigned query = 0; query < Queries; ++query) {
    float sum = sums[query].x + sums[query].y;
    sum += from_partner(sum, 1);
    sum += from_partner(sum, 2);
    if (threadIdx.x % 4 == 0) tile.scores[position][query] = sum;
  }
}

/// Eight threads turn a query's scores into weights, and work out how the block joins the lane.
template <unsigned Queries>
__device__ void exponentiate(QueryTile<Queries>& tile, unsigned first_position, float scale) {
  const unsigned query = threadIdx.x / 8;
  const auto is_visible = [&](unsigned i) {
    return first_position + i >= tile.visible[query].x && first_position + i < tile.visible[query].y;
  };
  SoftmaxPart part{-INFINITY, 0};
  for (unsigned i = threadIdx.x % 8; i < kPositions; i += 8) {
    if (is_visible(i)) part.largest = fmaxf(part.largest, tile.scores[i][query] * scale);
  }
  for (int lanes = 4; lanes > 0; lanes /= 2)
    part.largest = fmaxf(part.largest, from_partner(part.largest, lanes));
  for (unsigned i = threadIdx.x % 8; i < kPositions; i += 8) {
    float& weight = tile.scores[i][query];
    weight = is_visible(i) ? kernels::exponential(weight * scale - part.largest) : 0;
    part.sum += weight;
  }
  for (int lanes = 4; lanes > 0; lanes /= 2) part.sum += from_partner(part.sum, lanes);
  if (threadIdx.x % 8 == 0) tile.blends[query] = kernels::merge_parts(tile.parts[query], part);
}

__device__ float blend(const SoftmaxBlend& how, const float& own, float added) {
  if (how.replaces) return added;
  return how.own_factor * own + how.added_factor * added;
}

/// A thread takes two columns of four queries through the positions.
template <unsigned Queries, typename Reader>
__device__ void mix(const QueryTile<Queries>& tile, uint2 positions, unsigned padded, Reader read) {
  for (unsigned index = 2 * threadIdx.x; index < padded * (Queries / 4); index += 2 * kAttentionThreads) {
    const unsigned column = index % padded;
    const unsigned first = index / padded * 4;
    std::array<float2, 4> sums{};
#pragma unroll 16
    for (unsigned position = positions.x; position < positions.y; ++position) {
      const float2 values = read(tile.values[position], column);
      const auto weights = std::bit_cast<std::array<float, 4>>(
          *reinterpret_cast<const float4*>(&tile.scores[position][first]));
#pragma unroll
      for (unsigned i = 0; i < 4; ++i)
        sums[i] = {fmaf(values.x, weights[i], sums[i].x), fmaf(values.y, weights[i], sums[i].y)};
    }
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      const SoftmaxBlend& how = tile.blends[first + i];
      if (first + i >= tile.count || how.adds_nothing) continue;
      auto& partial = *reinterpret_cast<float2*>(tile.partials[first + i] + column);
      partial = {blend(how, partial.x, sums[i].x), blend(how, partial.y, sums[i].y)};
    }
  }
}

template <unsigned Queries>
__global__ void __launch_bounds__(kAttentionThreads) attend_lanes(const __grid_constant__ AttentionJob job) {
  __shared__ QueryTile<Queries> tile;
  const Attention& attention = job.attention;
  auto* query_pairs = reinterpret_cast<float2*>(shared_memory());
  const auto padded_keys = static_cast<unsigned>(round_up(attention.key_size, 8));

  wait_for_inputs();
  if (threadIdx.x < Queries) tile.describe(job, threadIdx.x);
  __syncthreads();
  const unsigned begin = tile.visible[0].x;
  const unsigned end = tile.visible[Queries - 1].y;
  const unsigned first_block =
      begin / kPositions + (blockIdx.y + kLanes - begin / kPositions % kLanes) % kLanes;
  if (first_block * kPositions < end)
    copy_queries(tile, static_cast<unsigned>(attention.key_size), padded_keys, query_pairs);

  for (unsigned first = first_block * kPositions; first < end; first += kLanes * kPositions) {
    if (threadIdx.x < kPositions) {
      // Other rows may never have been written.
      const unsigned position = std::clamp(first + threadIdx.x, begin, end - 1);
      tile.keys[threadIdx.x] = tile.place->row(attention.keys, blockIdx.z, position);
      tile.values[threadIdx.x] = tile.place->row(attention.values, blockIdx.z, position);
    }
    __syncthreads();
    with_reader(attention.keys.format, [&](auto read) { score(tile, query_pairs, padded_keys, read); });
    __syncthreads();
    if (threadIdx.x < 8 * Queries) exponentiate(tile, first, attention.scale);
    __syncthreads();
    const uint2 seen{std::max(first, begin) - first, std::min(first + kPositions, end) - first};
    with_reader(attention.values.format, [&](auto read) { mix(tile, seen, job.padded_size(), read); });
    __syncthreads();
  }
  if (threadIdx.x < tile.count) job.parts[tile.slots[threadIdx.x]] = tile.parts[threadIdx.x];
}

/// A block takes one head of one token.
__global__ void __launch_bounds__(kAttentionThreads) merge_lanes(const __grid_constant__ AttentionJob job) {
  wait_for_inputs();
  const size_t first_slot = (size_t{blockIdx.y} * gridDim.x + blockIdx.x) * job.lanes;
  const size_t size = job.attention.value_size;
  for (size_t column = threadIdx.x; column < size; column += blockDim.x) {
    SoftmaxPart total{0, 0};
    float value = 0;
#pragma unroll 4
    for (size_t slot = first_slot; slot < first_slot + job.lanes; ++slot) {
      const float added = job.values[slot * job.padded_size() + column];
      const SoftmaxBlend how = kernels::merge_parts(total, job.parts[slot]);
      if (!how.adds_nothing) value = blend(how, value, added);
    }
    job.attention.out[job.first_token + blockIdx.y][blockIdx.x * size + column] = value * (1 / total.sum);
  }
}

size_t head_count(const Attention& attention) { return attention.keys.heads * attention.group; }

/// `end` is above every position.
template <unsigned Queries>
void attend_tokens(const Queue& queue, AttentionJob job, Range tokens, size_t stretch_tokens, size_t end) {
  const Attention& attention = job.attention;
  job.first_token = static_cast<unsigned>(tokens.begin);
  job.stretch_tokens = static_cast<unsigned>(stretch_tokens);
  job.stretch_tiles = static_cast<unsigned>(ceil_div(stretch_tokens * attention.group, Queries));
  job.lanes = static_cast<unsigned>(std::min<size_t>(kLanes, ceil_div(end, kPositions)));
  job.values = reinterpret_cast<float*>(job.parts + tokens.size() * head_count(attention) * job.lanes);
  queue.launch(attend_lanes<Queries>,
               {tokens.size() / stretch_tokens * job.stretch_tiles, job.lanes, attention.keys.heads,
                kAttentionThreads, Queries * round_up(attention.key_size, 8) * sizeof(float)},
               job);
  const size_t threads = std::min<size_t>(round_up(attention.value_size, kWarp), kAttentionThreads);
  queue.launch(merge_lanes, {head_count(attention), tokens.size(), 1, threads}, job);
}

}  // namespace

void launch_attention(const Queue& queue, const Attention& attention, std::span<const Run> runs,
                      const Place* places, std::span<std::byte> work) {
  const AttentionJob job{attention, places, 0, 0, 0, 0, reinterpret_cast<SoftmaxPart*>(work.data()), nullptr};
  const size_t token_bytes =
      head_count(attention) * kLanes * (sizeof(SoftmaxPart) + job.padded_size() * sizeof(float));
  const size_t most_tokens = std::min<size_t>(work.size() / token_bytes, UINT16_MAX);
  if (most_tokens == 0) throw std::logic_error("a token's attention outgrew its buffer");

  // Neighbouring short runs share their launches.
  Range short_runs;
  size_t end = 0;
  const auto finish_short_runs = [&] {
    for (size_t first = short_runs.begin; first < short_runs.end; first += most_tokens)
      attend_tokens<4>(queue, job, short_runs.overlap({first, first + most_tokens}), 1, end);
  };
  for (const Run& run : runs) {
    const Range tokens = Range{0, run.positions.size()}.shifted(short_runs.end);
    if (tokens.size() <= kFewTokens) {
      short_runs.end = tokens.end;
      end = std::max(end, run.positions.end);
      continue;
    }
    finish_short_runs();
    short_runs = {tokens.end, tokens.end};
    for (size_t first = tokens.begin; first < tokens.end; first += most_tokens) {
      const Range part = tokens.overlap({first, first + most_tokens});
      attend_tokens<16>(queue, job, part, part.size(), run.positions.end - (tokens.end - part.end));
    }
  }
  finish_short_runs();
}

}  // namespace numoe::gpu
