#include "engine/blocks/causal_softmax.h"

#include "kernels/scalar_math.h"

namespace numoe::engine {
namespace {

using kernels::kBlockPositions;

/// Enough to spread the cost of fetching a block, few enough to stay near the first-level cache.
constexpr size_t kTileQueries = 48;
/// With fewer tiles than this for each thread, lanes are shared out instead.
constexpr size_t kTilesPerThread = 4;

/// A thread's own partials. Those of shared-out lanes follow those of all threads.
enum ThreadPartials : size_t { kOfBlock, kOfLane, kOfTile, kPerThread };

/// Marks a query that sees none of the positions. Any other part has a sum of at least 1, or NaN.
constexpr kernels::SoftmaxPart kNothing{0, 0};

size_t blocks_seen(const Batch& batch, Range tokens) {
  return batch.tokens()[tokens.end - 1].position / kBlockPositions + 1;
}

size_t lanes_seen(const Batch& batch, Range tokens) {
  return std::min(CausalSoftmax::kLanes, blocks_seen(batch, tokens));
}

}  // namespace

CausalSoftmax::CausalSoftmax(const Weights& weights, Range heads, size_t group, size_t head_size, float scale)
    : heads_(heads), group_(group), head_size_(head_size), scale_(scale), threads_(weights.site().threads) {
  Workspace& workspace = weights.workspace();
  const size_t partials = threads_ * (kPerThread + kTilesPerThread * kLanes);
  tiles_ = workspace.array<Tile>("softmax.tiles", workspace.step_tokens() * heads.size());
  scores_ = workspace.array<float>("softmax.scores", threads_ * kTileQueries * kBlockPositions);
  parts_ = workspace.array<kernels::SoftmaxPart>("softmax.parts", partials * kTileQueries);
  values_ = workspace.array<float>("softmax.values", partials * kTileQueries * head_size);
}

CausalSoftmax::Partials CausalSoftmax::partials(size_t index) const {
  return {&parts_[index * kTileQueries], &values_[index * kTileQueries * head_size_]};
}

void CausalSoftmax::apply(const Pass& pass, const KvCache& cache, Rows queries, Rows out) {
  const Job job{pass, cache, queries, out};
  const std::span<const Tile> tiles = cut_into_tiles(pass.batch);
  const bool has_lanes =
      std::ranges::any_of(tiles, [&](const Tile& tile) { return lanes_seen(pass.batch, tile.tokens) > 1; });
  if (threads_ > 1 && tiles.size() < threads_ * kTilesPerThread && has_lanes) {
    attend_by_lane(job, tiles);
  } else {
    attend_by_tile(job, tiles);
  }
}

std::span<const CausalSoftmax::Tile> CausalSoftmax::cut_into_tiles(const Batch& batch) {
  size_t count = 0;
  for (Range heads{heads_.begin, heads_.begin}; heads.end < heads_.end;) {
    heads = {heads.end, std::min({heads_.end, round_up(heads.end + 1, group_), heads.end + kTileQueries})};
    for (const Range run : batch.runs()) {
      // The latest tokens have the most work, so they go first.
      for (size_t end = run.end; end > run.begin; end = tiles_[count++].tokens.begin) {
        tiles_[count] = {{end - std::min(end - run.begin, kTileQueries / heads.size()), end}, heads};
      }
    }
  }
  return tiles_.first(count);
}

void CausalSoftmax::attend_by_tile(const Job& job, std::span<const Tile> tiles) const {
  job.pass.pool.run(tiles.size(), [&](size_t index, size_t thread) {
    const Tile& tile = tiles[index];
    const Partials total = partials(thread * kPerThread + kOfTile);
    const Partials next = partials(thread * kPerThread + kOfLane);
    attend_lane(job, tile, 0, total, thread);
    for (size_t lane = 1; lane < lanes_seen(job.pass.batch, tile.tokens); ++lane) {
      attend_lane(job, tile, lane, next, thread);
      merge(job, tile, total, next);
    }
    finish(job, tile, total);
  });
}

void CausalSoftmax::attend_by_lane(const Job& job, std::span<const Tile> tiles) const {
  const auto of_lane = [&](size_t tile, size_t lane) {
    return partials(threads_ * kPerThread + tile * kLanes + lane);
  };
  size_t lanes = 0;
  for (const Tile& tile : tiles) lanes = std::max(lanes, lanes_seen(job.pass.batch, tile.tokens));
  job.pass.pool.run(tiles.size() * lanes, [&](size_t task, size_t thread) {
    const size_t index = task % tiles.size();
    const size_t lane = task / tiles.size();
    if (lane < lanes_seen(job.pass.batch, tiles[index].tokens))
      attend_lane(job, tiles[index], lane, of_lane(index, lane), thread);
  });
  job.pass.pool.run(tiles.size(), [&](size_t index, size_t /*thread*/) {
    for (size_t lane = 1; lane < lanes_seen(job.pass.batch, tiles[index].tokens); ++lane) {
      merge(job, tiles[index], of_lane(index, 0), of_lane(index, lane));
    }
    finish(job, tiles[index], of_lane(index, 0));
  });
}

void CausalSoftmax::attend_lane(const Job& job, const Tile& tile, size_t lane, Partials result,
                                size_t thread) const {
  const Partials next = partials(thread * kPerThread + kOfBlock);
  attend_block(job, tile, lane, result, thread);
  for (size_t block = lane + kLanes; block < blocks_seen(job.pass.batch, tile.tokens); block += kLanes) {
    attend_block(job, tile, block, next, thread);
    merge(job, tile, result, next);
  }
}

void CausalSoftmax::attend_block(const Job& job, const Tile& tile, size_t block, Partials result,
                                 size_t thread) const {
  const std::span<const Batch::Token> tokens =
      job.pass.batch.tokens().subspan(tile.tokens.begin, tile.tokens.size());
  const auto visible = [&](size_t query) {
    return Range{block, block + 1}
        .scaled(kBlockPositions)
        .overlap({0, tokens[query / tile.heads.size()].position + 1})
        .size();
  };
  size_t first = 0;
  for (; visible(first) == 0; ++first) result.parts[first] = kNothing;

  const Rows scores{&scores_[thread * kTileQueries * kBlockPositions], tile.queries(), kBlockPositions,
                    kBlockPositions};
  std::array<const std::byte*, kTileQueries> all_inputs;
  const auto inputs = std::span(all_inputs).subspan(first, tile.queries() - first);
  for (size_t token = 0, query = 0; token < tokens.size(); ++token) {
    for (size_t head = tile.heads.begin; head < tile.heads.end; ++head) {
      all_inputs[query++] =
          reinterpret_cast<const std::byte*>(&job.queries[tile.tokens.begin + token][head * head_size_]);
    }
  }
  const size_t page = tokens.front().pages[block];
  const size_t kv_head = tile.heads.begin / group_;
  const size_t positions = visible(tile.queries() - 1);
  job.cache.score(job.pass.kernels, page, kv_head, positions, inputs, scores[first].data());

  const bool sees_all = visible(first) == positions;
  for (size_t query = first; query < tile.queries(); ++query) {
    result.parts[query] = job.pass.kernels.exponentiate_scores(scores[query].data(),
                                                               sees_all ? positions : visible(query), scale_);
    all_inputs[query] = reinterpret_cast<const std::byte*>(scores[query].data());
  }
  job.cache.mix(job.pass.kernels, page, kv_head, positions, inputs, result.values + first * head_size_);
}

// A query that sees some of a later block or lane has seen some of every earlier one, so `into` is not empty.
void CausalSoftmax::merge(const Job& job, const Tile& tile, Partials into, Partials from) const {
  for (size_t query = 0; query < tile.queries(); ++query) {
    kernels::SoftmaxPart& old = into.parts[query];
    const kernels::SoftmaxPart added = from.parts[query];
    if (added.sum == kNothing.sum) continue;
    const float largest = std::max(old.largest, added.largest);
    const float old_factor = kernels::exponential(old.largest - largest);
    const float added_factor = kernels::exponential(added.largest - largest);
    old = {largest, old.sum * old_factor + added.sum * added_factor};
    job.pass.kernels.blend({into.values + query * head_size_, head_size_}, old_factor,
                           from.values + query * head_size_, added_factor);
  }
}

void CausalSoftmax::finish(const Job& job, const Tile& tile, Partials total) const {
  for (size_t query = 0; query < tile.queries(); ++query) {
    const size_t head = tile.heads.begin + query % tile.heads.size();
    float* out = &job.out[tile.tokens.begin + query / tile.heads.size()][head * head_size_];
    const float inverse = 1 / total.parts[query].sum;
    for (size_t i = 0; i < head_size_; ++i) out[i] = total.values[query * head_size_ + i] * inverse;
  }
}

}  // namespace numoe::engine
