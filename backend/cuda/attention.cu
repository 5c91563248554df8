// Attention, in the blocks and lanes of softmax_merge.h. One launch takes each tile of queries through each
// *slot*, and another merges the slots. A slot is a lane, or with few tokens a single block, so that a long
// context keeps the whole GPU busy.

#include "backend/cuda/attention.h"

#include <stdexcept>
#include <utility>

#include "backend/cuda/attention_tile.h"

namespace numoe::backend::cuda {
namespace {

using kernels::SoftmaxPart;

constexpr unsigned kLanes = kernels::kAttentionLanes;
/// Up to here, tiles are small and stay within a token, so that there are enough of them.
constexpr size_t kFewTokens = 16;
constexpr unsigned kSmallTile = 4;
constexpr unsigned kLargeTile = 32;
constexpr unsigned kMergeThreads = 32;

/// Tokens in *stretches* of equal length, each of one sequence. Within a stretch and a cached head, queries
/// are numbered token by token.
struct AttentionJob {
  Attention attention;
  const Place* places;
  unsigned first_token;
  unsigned stretch_tokens;
  unsigned stretch_tiles;
  unsigned slots;
  unsigned fours;      ///< Of a partial's values.
  FourFloats* values;  ///< By token, head and slot.
  SoftmaxPart* parts;  ///< Likewise.
};

struct QueryPlace {
  const Place* place;
  size_t token;
  size_t head;
  size_t slot;
  bool exists;
};

template <unsigned Queries>
__device__ QueryPlace find_query(const AttentionJob& job, unsigned query) {
  const auto group = static_cast<unsigned>(job.attention.group);
  const unsigned wanted = blockIdx.x % job.stretch_tiles * Queries + query;
  const unsigned number = std::min(wanted, job.stretch_tokens * group - 1);
  const size_t token = blockIdx.x / job.stretch_tiles * job.stretch_tokens + number / group;
  const size_t head = blockIdx.z * group + number % group;
  return {&job.places[job.first_token + token], job.first_token + token, head,
          (token * gridDim.z * group + head) * job.slots + blockIdx.y, wanted == number};
}

template <unsigned Queries>
__device__ void describe(const AttentionJob& job, unsigned query, AttentionTile<Queries>& tile) {
  const Attention& attention = job.attention;
  const QueryPlace found = find_query<Queries>(job, query);
  const unsigned end = found.place->position + 1;
  tile.queries[query] = attention.queries.row(found.token) + found.head * attention.first().keys.width;
  tile.visible[query] = {end > attention.first().visibility.window
                             ? end - static_cast<unsigned>(attention.first().visibility.window)
                             : 0,
                         end};
  tile.partials[query] = job.values + found.slot * job.fours;
  tile.parts[query] = {0, 0};
  if (query == 0)
    tile.count = std::min(Queries, job.stretch_tokens * static_cast<unsigned>(attention.group) -
                                       blockIdx.x % job.stretch_tiles * Queries);
}

/// Rows that the tile does not see may never have been written, so others stand in for them.
template <unsigned Queries>
__device__ void find_rows(const Attention& attention, const Place& place, unsigned first,
                          AttentionTile<Queries>& tile) {
  const unsigned position =
      std::clamp(first + threadIdx.x / 4, tile.visible[0].x, tile.visible[Queries - 1].y - 1);
  const std::byte* key = place.row(attention.first().keys, blockIdx.z, position);
  const std::byte* value = place.row(attention.first().values, blockIdx.z, position);
  prefetch_lines(key, attention.first().keys.row_bytes, threadIdx.x % 4, 4);
  if (value != key) prefetch_lines(value, attention.first().values.row_bytes, threadIdx.x % 4, 4);
  if (threadIdx.x % 4 != 0) return;
  tile.keys[threadIdx.x / 4] = key;
  tile.values[threadIdx.x / 4] = value;
}

template <unsigned Queries>
__global__ void __launch_bounds__(kAttentionThreads, 2)
    attend_slots(const __grid_constant__ AttentionJob job) {
  __shared__ AttentionTile<Queries> tile;
  if (threadIdx.x < Queries) describe(job, threadIdx.x, tile);
  const QueryPlace own = find_query<Queries>(job, threadIdx.x);
  __syncthreads();

  const unsigned begin = tile.visible[0].x;
  const unsigned end = tile.visible[Queries - 1].y;
  const unsigned period = std::max(job.slots, unsigned{kLanes}) * kPositions;
  unsigned first = (begin / kPositions / kLanes * kLanes + blockIdx.y) * kPositions;
  if (first + kPositions <= begin) first += period;
  if (first < end) find_rows(job.attention, *own.place, first, tile);
  wait_for_inputs();
  while (first < end) {
    tile.attend(job.attention, first,
                {std::max(first, begin) - first, std::min(first + kPositions, end) - first});
    first += period;
    if (first < end) find_rows(job.attention, *own.place, first, tile);
  }
  if (threadIdx.x < Queries && own.exists) job.parts[own.slot] = tile.parts[threadIdx.x];
}

struct MergedFour {
  SoftmaxPart part{0, 0};
  FourFloats values{};

  __device__ void add(const MergedFour& added) {
    const kernels::SoftmaxBlend how = kernels::merge_parts(part, added.part);
    if (!how.adds_nothing) values = blend(how, values, added.values);
  }
};

/// Merges four values of every `step`-th slot of a query.
__device__ MergedFour merge_slots(const AttentionJob& job, size_t query, unsigned four, Range slots,
                                  unsigned step) {
  constexpr unsigned kAtOnce = 8;
  MergedFour total;
  for (size_t first = slots.begin; first < slots.end; first += size_t{kAtOnce} * step) {
    std::array<MergedFour, kAtOnce> added{};
#pragma unroll
    for (size_t i = 0; i < kAtOnce; ++i) {
      const size_t slot = query * job.slots + first + i * step;
      if (first + i * step < slots.end) added[i] = {job.parts[slot], job.values[slot * job.fours + four]};
    }
#pragma unroll
    for (const MergedFour& next : added) total.add(next);
  }
  return total;
}

/// A block takes some columns of one query. If slots are blocks, a warp first merges those of each lane.
__global__ void __launch_bounds__(kLanes* kMergeThreads, 1)
    finish_queries(const __grid_constant__ AttentionJob job) {
  __shared__ SoftmaxPart lane_parts[kLanes];
  __shared__ FourFloats lane_values[kLanes][kMergeThreads];
  wait_for_inputs();
  const size_t query = size_t{blockIdx.z} * gridDim.y + blockIdx.y;
  const bool has_warp_for_lane = job.slots > kLanes;
  const unsigned lane = has_warp_for_lane ? threadIdx.x / kMergeThreads : 0;
  const unsigned four =
      has_warp_for_lane ? blockIdx.x * kMergeThreads + threadIdx.x % kMergeThreads : threadIdx.x;
  MergedFour total = merge_slots(job, query, std::min(four, job.fours - 1), {lane, job.slots},
                                 has_warp_for_lane ? kLanes : 1);
  if (has_warp_for_lane) {
    if (threadIdx.x % kMergeThreads == 0) lane_parts[lane] = total.part;
    lane_values[lane][threadIdx.x % kMergeThreads] = total.values;
    __syncthreads();
    if (lane != 0) return;
    for (unsigned other = 1; other < kLanes; ++other)
      total.add({lane_parts[other], lane_values[other][threadIdx.x]});
  }
  const size_t size = job.attention.value_size;
  float* out = job.attention.out.row(job.first_token + blockIdx.z) + blockIdx.y * size;
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) {
    if (4 * four + i < size) out[4 * four + i] = total.values[i] * (1 / total.part.sum);
  }
}

class Launcher {
 public:
  Launcher(const Queue& queue, const Attention& attention, const Place* places, std::span<std::byte> work)
      : queue_(queue),
        job_{attention,
             places,
             0,
             0,
             0,
             0,
             static_cast<unsigned>(ceil_div(attention.value_size, 4)),
             reinterpret_cast<FourFloats*>(work.data()),
             nullptr},
        heads_(attention.first().keys.heads * attention.group),
        most_slots_(std::min<size_t>(
            work.size() / heads_ / (sizeof(SoftmaxPart) + job_.fours * sizeof(FourFloats)), UINT16_MAX)) {
    if (most_slots_ < kLanes) throw std::logic_error("a token's attention outgrew its buffer");
  }

  /// Tokens of any sequences, whose positions are below `end`.
  void attend_apart(Range tokens, size_t end) {
    // A window's slots start at a multiple of the lanes, before its first block.
    const size_t blocks = std::min(ceil_div(end, kPositions),
                                   job_.attention.first().visibility.window / kPositions + 1 + kLanes);
    in_parts(tokens, blocks <= most_slots_ ? blocks : kLanes,
             [&](Range part) { launch<kSmallTile>(part, 1); });
  }

  /// Neighbouring tokens of one sequence.
  void attend_together(Range tokens, size_t end) {
    in_parts(tokens, std::min<size_t>(ceil_div(end, kPositions), kLanes),
             [&](Range part) { launch<kLargeTile>(part, part.size()); });
  }

 private:
  template <typename Use>
  void in_parts(Range tokens, size_t slots, const Use& use) {
    if (tokens.empty()) return;
    job_.slots = static_cast<unsigned>(slots);
    const size_t parts = ceil_div(tokens.size(), most_slots_ / slots);
    for (size_t part = 0; part < parts; ++part)
      use(even_share(tokens.size(), parts, part).shifted(tokens.begin));
  }

  template <unsigned Queries>
  void launch(Range tokens, size_t stretch_tokens) {
    job_.first_token = static_cast<unsigned>(tokens.begin);
    job_.stretch_tokens = static_cast<unsigned>(stretch_tokens);
    job_.stretch_tiles = static_cast<unsigned>(ceil_div(stretch_tokens * job_.attention.group, Queries));
    job_.parts =
        reinterpret_cast<SoftmaxPart*>(job_.values + tokens.size() * heads_ * job_.slots * job_.fours);
    queue_.launch(attend_slots<Queries>,
                  {tokens.size() / stretch_tokens * job_.stretch_tiles, job_.slots,
                   job_.attention.first().keys.heads, kAttentionThreads},
                  job_);
    const size_t warps = ceil_div(job_.fours, kMergeThreads);
    queue_.launch(finish_queries,
                  job_.slots > kLanes ? Grid{warps, heads_, tokens.size(), size_t{kLanes} * kMergeThreads}
                                      : Grid{1, heads_, tokens.size(), warps * kMergeThreads},
                  job_);
  }

  const Queue& queue_;
  AttentionJob job_;
  size_t heads_;
  size_t most_slots_;  ///< For each head, over all tokens of a launch.
};

}  // namespace

void launch_attention(const Queue& queue, const Attention& attention, std::span<const Batch::Run> runs,
                      const Place* places, std::span<std::byte> work) {
  Launcher launcher(queue, attention, places, work);
  // Neighbouring short runs share their launches.
  Range short_runs;
  size_t end = 0;
  for (const Batch::Run& run : runs) {
    const Range tokens = Range{0, run.positions.size()}.shifted(short_runs.end);
    if (tokens.size() <= kFewTokens) {
      short_runs.end = tokens.end;
      end = std::max(end, run.positions.end);
    } else {
      launcher.attend_apart(std::exchange(short_runs, {tokens.end, tokens.end}), end);
      launcher.attend_together(tokens, run.positions.end);
    }
  }
  launcher.attend_apart(short_runs, end);
}

}  // namespace numoe::backend::cuda
