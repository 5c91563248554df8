// How the threads share attention.

#include <algorithm>
#include <array>
#include <atomic>

#include "backend/cpu/cpu_backend.h"

namespace numoe::backend {
namespace {

using kernels::kBlockPositions;

size_t lanes_in_use(const Attention& attention, const Batch& batch) {
  size_t entries = 0;
  for (const Batch::Run& run : batch.runs)
    entries = std::max(entries, attention.entry_count(run.positions.end - 1));
  return std::min(kLanes, ceil_div(entries, kBlockPositions));
}

Work work_of(const kernels::KernelSet& kernels, const Attention& attention, const Batch& batch,
             const Tile& tile) {
  // A score's exponential takes as long as this many products.
  constexpr size_t kProductsOfScore = 32;
  const size_t entries = attention.entry_count(batch.tokens[tile.tokens.end - 1].position);
  const auto& [keys, values, visibility] = attention.first();
  const size_t row_bytes = keys.row_bytes + (values.data == keys.data ? 0 : values.row_bytes);
  return Work::of_floats(entries * row_bytes,
                         entries * (tile.queries() + kernels.cache(keys.format).converting_queries) *
                             (keys.width + attention.value_size + kProductsOfScore));
}

Partial partial_at(const Attention& attention, Rows partials, size_t token, size_t lane, size_t head) {
  float* start = &partials[token * kLanes + lane][head * (kPartFloats + attention.value_size)];
  return {*reinterpret_cast<kernels::SoftmaxPart*>(start), {start + kPartFloats, attention.value_size}};
}

void merge_query(const kernels::KernelSet& kernels, const Attention& attention, Rows partials, size_t token,
                 size_t head) {
  const Partial total = partial_at(attention, partials, token, 0, head);
  for (size_t lane = 1; lane < kLanes; ++lane)
    total.merge(kernels, partial_at(attention, partials, token, lane, head));
  total.finish(attention, token, head);
}

}  // namespace

/// Tiles are as large as they can be while every thread still gets a few tasks.
std::span<const Tile> CpuBackend::cut_into_tiles(const Attention& attention, Range all_heads,
                                                 size_t tasks_per_tile) const {
  constexpr size_t kTilesPerThread = 2;
  const Batch& batch = *batch_;
  const size_t tiles_wanted =
      threads_.size() == 1 ? 1 : ceil_div(threads_.size() * kTilesPerThread, tasks_per_tile);
  const size_t most_queries =
      std::min(kernels::kMostQueries, round_up(ceil_div(batch.tokens.size() * all_heads.size(), tiles_wanted),
                                               kernels_.cache(attention.first().keys.format).tile_queries));
  size_t count = 0;
  for (Range heads{all_heads.begin, all_heads.begin}; heads.end < all_heads.end;) {
    const size_t left_in_group =
        std::min(all_heads.end, round_up(heads.end + 1, attention.group)) - heads.end;
    heads = {heads.end, heads.end + ceil_div(left_in_group, ceil_div(left_in_group, most_queries))};
    const size_t most_tokens =
        std::min(ceil_div(most_queries, heads.size()), kernels::kMostQueries / heads.size());
    for (const Batch::Run& run : batch.runs) {
      // The latest tokens have the most work, so they go first.
      for (size_t end = run.tokens.end; end > run.tokens.begin; end = tiles_[count++].tokens.begin) {
        const bool is_alone = attention.chooses(batch.tokens[end - 1].position);
        const size_t tokens = is_alone ? 1 : std::min(end - run.tokens.begin, most_tokens);
        tiles_[count] = {{end - tokens, end}, heads};
      }
    }
  }
  return tiles_.first(count);
}

// With many tokens, a thread takes a tile of queries through all lanes. With few, it takes one lane.
void CpuBackend::attend(const Attention& attention) {
  if (attention.queries.count <= Attention::kMostSplitTokens && threads_.size() > 1 &&
      lanes_in_use(attention, *batch_) > 1) {
    std::array<Range, kLanes> heads;
    heads.fill(attention.heads);
    attend_lanes(attention, attention.heads, heads, true);
    return;
  }
  const std::span<const Tile> tiles = cut_into_tiles(attention, attention.heads, 1);
  Work work;
  for (const Tile& tile : tiles) work += work_of(kernels_, attention, *batch_, tile);
  threads_.run(tiles.size(), work, [&](size_t index, size_t thread) {
    const Tile& tile = tiles[index];
    TileAttention of_tile(attention, *batch_, kernels_, tile, scratch_of(thread));
    const TileAttention::Partials totals = of_tile.attend_all();
    for (size_t query = 0; query < tile.queries(); ++query)
      totals[query].finish(attention, tile.token_of(query), tile.head_of(query));
  });
}

Rows CpuBackend::attend_lanes(const Attention& attention, Range all_heads,
                              const std::array<Range, kLanes>& heads, bool merges) {
  const size_t width = attention.out.width / attention.value_size * (kPartFloats + attention.value_size);
  const Rows partials{partials_.data(), attention.queries.count * kLanes, width, width};
  const size_t used_lanes = lanes_in_use(attention, *batch_);
  std::array<size_t, kLanes> lanes{};
  size_t lane_count = 0;
  size_t filled_lanes = 0;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    if (heads[lane].empty()) continue;
    lanes[lane_count++] = lane;
    filled_lanes += lane < used_lanes ? 1 : 0;
  }
  const std::span<const Tile> tiles = cut_into_tiles(attention, all_heads, std::max<size_t>(filled_lanes, 1));
  Work work;
  for (const Tile& tile : tiles) work += work_of(kernels_, attention, *batch_, tile);
  work = work.times(static_cast<double>(filled_lanes) / static_cast<double>(used_lanes));
  if (merges && !tiles.empty()) {
    std::ranges::fill(lanes_done_.first(tiles.size()), 0);
    // The last tiles end together, each on a thread of its own.
    work += Work::of_serial_values(ceil_div(tiles.size(), threads_.size()) * tiles[0].queries() * used_lanes *
                                   attention.value_size);
  }
  threads_.run(tiles.size() * lane_count, work, [&](size_t task, size_t thread) {
    const Tile& tile = tiles[task % tiles.size()];
    const size_t lane = lanes[task / tiles.size()];
    if (!heads[lane].contains(tile.heads.begin)) return;
    TileAttention of_tile(attention, *batch_, kernels_, tile, scratch_of(thread));
    const TileAttention::Partials of_lane = of_tile.attend_lane(lane);
    for (size_t query = 0; query < tile.queries(); ++query) {
      const Partial kept = partial_at(attention, partials, tile.token_of(query), lane, tile.head_of(query));
      kept.clear();
      kept.merge(kernels_, of_lane[query]);
    }
    if (!merges || ++std::atomic_ref(lanes_done_[task % tiles.size()]) != kLanes) return;
    for (size_t query = 0; query < tile.queries(); ++query)
      merge_query(kernels_, attention, partials, tile.token_of(query), tile.head_of(query));
  });
  return partials;
}

void CpuBackend::merge_lanes(const Attention& attention, Rows partials) {
  const Range heads = attention.heads;
  threads_.for_each(attention.queries.count * heads.size(), kLanes * attention.value_size, [&](size_t index) {
    merge_query(kernels_, attention, partials, index / heads.size(), heads.begin + index % heads.size());
  });
}

}  // namespace numoe::backend
