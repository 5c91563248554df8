// Attention, in the blocks and lanes of softmax_merge.h. One launch takes each tile of queries through each
// *slot*, and another merges the slots. A slot is a lane, or with few tokens a single block, so that a long
// context keeps the whole GPU busy. That is only for the last source of keys: any before it go into the first
// slot of each lane, which keeps the order of the merges. With enough tiles, one slot has all lanes.

#include <stdexcept>
#include <type_traits>
#include <utility>

#include "backend/cuda/float_attender.h"
#include "backend/cuda/half_attender.h"
#include "backend/cuda/sequence_kernels.h"

namespace numoe::backend::cuda {
namespace {

using kernels::SoftmaxPart;

constexpr unsigned kLanes = kernels::kAttentionLanes;
/// Up to here, tiles are small and stay within a token, so that there are enough of them.
constexpr size_t kFewTokens = 16;
constexpr unsigned kMergeThreads = 32;

/// Tokens in *stretches* of equal length, each of one sequence. Within a stretch and a cached head, queries
/// are numbered token by token.
struct AttentionJob {
  Attention attention;
  const Place* places;
  unsigned first_token = 0;
  unsigned stretch_tokens = 0;
  unsigned stretch_tiles = 0;
  unsigned slots = 0;
  unsigned slot_lanes = 0;       ///< How many a slot has.
  unsigned fours;                ///< Of a partial's values.
  FourFloats* values;            ///< By token, head and slot.
  SoftmaxPart* parts = nullptr;  ///< Likewise.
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

template <typename Tile>
__device__ void describe(const AttentionJob& job, const QueryPlace& own, Tile& tile) {
  constexpr unsigned kQueries = Tile::kQueries;
  const Attention& attention = job.attention;
  tile.queries[threadIdx.x] = attention.queries.row(own.token) + own.head * attention.first().keys.width;
  tile.partials[threadIdx.x] = job.values + own.slot * job.fours;
  tile.parts[threadIdx.x] = {0, 0};
  if (threadIdx.x == 0)
    tile.count = std::min(unsigned{kQueries}, job.stretch_tokens * static_cast<unsigned>(attention.group) -
                                                  blockIdx.x % job.stretch_tiles * kQueries);
}

/// Rows that the tile does not see may never have been written, so others stand in for them.
template <typename Tile>
__device__ void find_rows(const KeySource& source, const QueryPlace& own, unsigned first, Tile& tile) {
  const Place& place = *own.place;
  unsigned row =
      std::clamp(first + threadIdx.x / 4, tile.visible[0].x, tile.visible[Tile::kQueries - 1].y - 1);
  if (source.visibility.chooses(place.position))
    row = static_cast<unsigned>(source.visibility.row_of(own.token, place.position, row));
  const std::byte* key = place.row(source.keys, blockIdx.z, row);
  const std::byte* value = place.row(source.values, blockIdx.z, row);
  prefetch_lines(key, source.keys.row_bytes, threadIdx.x % 4, 4);
  if (value != key) prefetch_lines(value, source.values.row_bytes, threadIdx.x % 4, 4);
  if (threadIdx.x % 4 != 0) return;
  tile.keys[threadIdx.x / 4] = key;
  tile.values[threadIdx.x / 4] = value;
}

/// The source's blocks are dealt among so many `slots`, and this takes those of one.
template <typename Tile, typename Attend>
__device__ void for_each_block(const KeySource& source, unsigned slot, unsigned slots, const QueryPlace& own,
                               Tile& tile, const Attend& attend) {
  if (threadIdx.x < Tile::kQueries) {
    const Range entries = source.visibility.entries(own.place->position);
    tile.visible[threadIdx.x] = {static_cast<unsigned>(entries.begin), static_cast<unsigned>(entries.end)};
  }
  __syncthreads();
  const unsigned begin = tile.visible[0].x;
  const unsigned end = tile.visible[Tile::kQueries - 1].y;
  const unsigned period = slots * kPositions;
  unsigned first = (begin / kPositions / kLanes * kLanes + slot) * kPositions;
  if (first + kPositions <= begin) first += period;
  // Finding rows needs no inputs, unless an indexer has just chosen them.
  if (source.visibility.chosen != nullptr) wait_for_inputs();
  if (first < end) find_rows(source, own, first, tile);
  wait_for_inputs();
  while (first < end) {
    attend(first, uint2{std::max(first, begin) - first, std::min(first + kPositions, end) - first});
    first += period;
    if (first < end) find_rows(source, own, first, tile);
  }
}

template <typename Attender>
__global__ void __launch_bounds__(kAttentionThreads, Attender::kBlocksAtOnce)
    attend_slots(const __grid_constant__ AttentionJob job) {
  constexpr unsigned kQueries = Attender::Tile::kQueries;
  __shared__ typename Attender::Tile tile;
  const QueryPlace own = find_query<kQueries>(job, threadIdx.x);
  if (threadIdx.x < kQueries) describe(job, own, tile);
  Attender attender(tile);
  const size_t last = job.attention.sources().size() - 1;
  for (unsigned slot = blockIdx.y; slot < blockIdx.y + (Attender::kTakesAllLanes ? job.slot_lanes : 1);
       ++slot) {
    for (size_t index = slot < kLanes ? 0 : last; index <= last; ++index) {
      const KeySource& source = job.attention.all_sources[index];
      for_each_block(
          source, slot, index == last && job.slots > kLanes ? job.slots : kLanes, own, tile,
          [&](unsigned first, uint2 seen) { attender.attend(job.attention, source, first, seen); });
      if (index != last) __syncthreads();
    }
    attender.end_slot();
  }
  const SoftmaxPart part = attender.finish(job.fours);
  if (threadIdx.x < kQueries && own.exists) job.parts[own.slot] = part;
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
  const float factor = job.attention.final_factor(total.part, blockIdx.y);
  const size_t size = job.attention.value_size;
  float* out = job.attention.out.row(job.first_token + blockIdx.z) + blockIdx.y * size;
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) {
    if (4 * four + i < size) out[4 * four + i] = total.values[i] * factor;
  }
}

class Launcher {
 public:
  Launcher(const Queue& queue, const Attention& attention, const Place* places, std::span<std::byte> work)
      : queue_(queue),
        job_{.attention = attention,
             .places = places,
             .fours = static_cast<unsigned>(ceil_div(attention.value_size, 4)),
             .values = reinterpret_cast<FourFloats*>(work.data())},
        heads_(attention.first().keys.heads * attention.group),
        most_slots_(std::min<size_t>(
            work.size() / heads_ / (sizeof(SoftmaxPart) + job_.fours * sizeof(FourFloats)), UINT16_MAX)) {
    if (most_slots_ < kLanes) throw std::logic_error("a token's attention outgrew its buffer");
  }

  /// Tokens of any sequences, whose positions are below `end`.
  void attend_apart(Range tokens, size_t end) {
    const size_t blocks = blocks_below(end);
    const size_t slots = blocks <= most_slots_ ? blocks : kLanes;
    if (SmallHalfAttender::suits(job_.attention))
      launch_in_parts<SmallHalfAttender>(tokens, slots, false);
    else
      launch_in_parts<FloatAttender<kSmallTile>>(tokens, slots, false);
  }

  /// Tokens that choose their rows have a tile each. They are the last of a run.
  void attend_together(const Batch::Run& run) {
    size_t first_choosing = run.positions.end;
    while (first_choosing > run.positions.begin && job_.attention.chooses(first_choosing - 1))
      --first_choosing;
    const size_t lanes = std::min<size_t>(blocks_below(run.positions.end), kLanes);
    const size_t middle = run.token_at(first_choosing);
    attend_in_lanes({run.tokens.begin, middle}, lanes, true);
    attend_in_lanes({middle, run.tokens.end}, lanes, false);
  }

 private:
  using SmallHalfAttender = HalfAttender<kSliceQueries, 8>;

  void attend_in_lanes(Range tokens, size_t lanes, bool share_tiles) {
    const auto attend_with = [&]<typename Attender>(std::type_identity<Attender>) {
      if (Attender::suits(job_.attention)) launch_in_parts<Attender>(tokens, lanes, share_tiles);
      return Attender::suits(job_.attention);
    };
    const bool has_few_queries = !share_tiles && job_.attention.group <= kSliceQueries;
    const bool is_done = (has_few_queries && attend_with(std::type_identity<SmallHalfAttender>())) ||
                         attend_with(std::type_identity<HalfAttender<64, 2>>()) ||
                         attend_with(std::type_identity<HalfAttender<32, 4>>()) ||
                         attend_with(std::type_identity<HalfAttender<32, 8>>());
    if (!is_done) launch_in_parts<FloatAttender<kLargeTile>>(tokens, lanes, share_tiles);
  }

  /// The slots that positions below `end` need, if a slot is a block.
  [[nodiscard]] size_t blocks_below(size_t end) const {
    size_t most = 1;
    for (const KeySource& source : job_.attention.sources()) {
      const Visibility& visibility = source.visibility;
      const size_t entries = visibility.chooses(end - 1) ? (visibility.top_k + 1) * visibility.group - 1
                                                         : visibility.rows(end - 1);
      // A window's slots start at a multiple of the lanes, before its first block.
      const size_t blocks =
          std::min(ceil_div(entries, kPositions), visibility.window / kPositions + 1 + kLanes);
      most = std::max(std::min<size_t>(most, kLanes), blocks);
    }
    return most;
  }

  template <typename Attender>
  void launch_in_parts(Range tokens, size_t slots, bool share_tiles) {
    if (tokens.empty()) return;
    // Each slot costs a trip to memory for its partial results, so they are only for filling the GPU.
    const size_t tiles = tokens.size() * heads_ / Attender::Tile::kQueries;
    const bool has_one_slot = Attender::kTakesAllLanes && slots <= kLanes &&
                              tiles >= Attender::kBlocksAtOnce * queue_.multiprocessors();
    job_.slots = static_cast<unsigned>(has_one_slot ? 1 : slots);
    job_.slot_lanes = static_cast<unsigned>(has_one_slot ? slots : 1);
    const size_t parts = ceil_div(tokens.size(), most_slots_ / job_.slots);
    for (size_t index = 0; index < parts; ++index) {
      const Range part = even_share(tokens.size(), parts, index).shifted(tokens.begin);
      launch<Attender>(part, share_tiles ? part.size() : 1);
    }
  }

  template <typename Attender>
  void launch(Range tokens, size_t stretch_tokens) {
    job_.first_token = static_cast<unsigned>(tokens.begin);
    job_.stretch_tokens = static_cast<unsigned>(stretch_tokens);
    job_.stretch_tiles =
        static_cast<unsigned>(ceil_div(stretch_tokens * job_.attention.group, Attender::Tile::kQueries));
    job_.parts =
        reinterpret_cast<SoftmaxPart*>(job_.values + tokens.size() * heads_ * job_.slots * job_.fours);
    queue_.launch(attend_slots<Attender>,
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

void launch_attention(const StepContext& step, const Attention& attention, std::span<std::byte> work) {
  Launcher launcher(step.queue, attention, step.tables.places, work);
  // Neighbouring short runs share their launches.
  Range short_runs;
  size_t end = 0;
  for (const Batch::Run& run : step.batch.runs) {
    const Range tokens = run.tokens;
    if (tokens.size() <= kFewTokens) {
      short_runs.end = tokens.end;
      end = std::max(end, run.positions.end);
    } else {
      launcher.attend_apart(std::exchange(short_runs, {tokens.end, tokens.end}), end);
      launcher.attend_together(run);
    }
  }
  launcher.attend_apart(short_runs, end);
}

}  // namespace numoe::backend::cuda
