#include "engine/blocks/attention/causal_softmax.h"

namespace numoe::engine {
namespace {

using kernels::kBlockPositions;

/// With more tokens, there are tiles enough for all threads.
constexpr size_t kMostLaneTokens = 16;
/// A token's partials are about as many bytes as this many cached positions.
constexpr size_t kLeastDividedPositions = kLanes * kBlockPositions;
constexpr size_t kTilesPerThread = 2;
/// A lane's partial is its SoftmaxPart, then its values.
constexpr size_t kPartFloats = sizeof(kernels::SoftmaxPart) / sizeof(float);

}  // namespace

CausalSoftmax::CausalSoftmax(const Weights& weights, const HeadShares& shares, const SoftmaxConfig& config)
    : config_(config),
      rank_(weights.site().rank),
      threads_(weights.site().threads),
      heads_(shares.query_heads),
      query_columns_(scaled(heads_, config.key_size())),
      group_columns_(scaled(shares.cached_heads, config.group * config.key_size())) {
  if (weights.is_on_gpu()) return;
  const Plan& plan = weights.plan();
  const size_t heads = heads_.back().end;
  for (size_t lane = 0; lane < kLanes && heads / config.group < std::min(plan.leads().size(), heads); ++lane)
    heads_by_lane_.push_back(scaled(plan.readers_of_lane(shares.cached_heads, lane, kLanes), config.group));

  Workspace& workspace = weights.workspace();
  tiles_ = workspace.array<Tile>("softmax.tiles", workspace.step_tokens() * heads);
  scratch_ = workspace.array<float>("softmax.scratch", threads_ * TileAttention::scratch_size(config));
  const size_t width = heads * (kPartFloats + config.value_size);
  const size_t rows = kMostLaneTokens * kLanes;
  lanes_ = {workspace.array<float>("softmax.lanes", rows * width).data(), rows, width, width};
}

void CausalSoftmax::apply(const Pass& pass, Rows queries, Rows out) const {
  if (pass.gpu != nullptr) {
    return pass.gpu->attend({queries.table(), out.table(), config_.keys.view(), config_.values.view(),
                             config_.key_size(), config_.value_size, config_.group, config_.visibility.window,
                             config_.scale});
  }
  const Job job{pass, queries, out};
  const bool has_few_tokens = queries.count <= kMostLaneTokens;
  if (has_few_tokens && ranks_should_divide(pass.batch)) {
    pass.exchange({queries.by_columns(query_columns_, group_columns_)});
    const Range columns = group_columns_[rank_];
    attend_by_lane(job, {columns.begin / config_.key_size(), columns.end / config_.key_size()}, true);
    gather_lanes(job);
    merge_lanes(job);
  } else if (has_few_tokens && threads_ > 1 && lanes_in_use(pass.batch) > 1) {
    attend_by_lane(job, heads_[rank_], false);
    merge_lanes(job);
  } else {
    attend_by_tile(job);
  }
}

bool CausalSoftmax::ranks_should_divide(const Batch& batch) const {
  size_t positions = 0;
  for (const Batch::Run& run : batch.runs())
    positions += config_.visibility.slots(run.positions.end - 1).size();
  return !heads_by_lane_.empty() && positions >= kLeastDividedPositions * batch.tokens().size();
}

size_t CausalSoftmax::lanes_in_use(const Batch& batch) const {
  size_t slots = 0;
  for (const Batch::Run& run : batch.runs())
    slots = std::max(slots, config_.visibility.slots(run.positions.end - 1).size());
  return std::min(kLanes, ceil_div(slots, kBlockPositions));
}

/// Tiles are as large as they can be while every thread still gets a few tasks.
std::span<const Tile> CausalSoftmax::cut_into_tiles(const Batch& batch, Range all_heads,
                                                    size_t tasks_per_tile) const {
  const size_t tiles_wanted = threads_ == 1 ? 1 : ceil_div(threads_ * kTilesPerThread, tasks_per_tile);
  const size_t most_queries = std::min(
      Tile::kMostQueries,
      round_up(ceil_div(batch.tokens().size() * all_heads.size(), tiles_wanted), kernels::kTileQueries));
  size_t count = 0;
  for (Range heads{all_heads.begin, all_heads.begin}; heads.end < all_heads.end;) {
    const size_t left_in_group = std::min(all_heads.end, round_up(heads.end + 1, config_.group)) - heads.end;
    heads = {heads.end, heads.end + ceil_div(left_in_group, ceil_div(left_in_group, most_queries))};
    for (const Batch::Run& run : batch.runs()) {
      // The latest tokens have the most work, so they go first.
      for (size_t end = run.tokens.end; end > run.tokens.begin; end = tiles_[count++].tokens.begin) {
        const bool is_alone = config_.visibility.chooses(batch.tokens()[end - 1].position);
        const size_t tokens = is_alone ? 1 : std::min(end - run.tokens.begin, most_queries / heads.size());
        tiles_[count] = {{end - tokens, end}, heads};
      }
    }
  }
  return tiles_.first(count);
}

TileAttention CausalSoftmax::start(const Job& job, const Tile& tile, size_t thread) const {
  return {config_, job.pass, job.queries, tile, &scratch_[thread * TileAttention::scratch_size(config_)]};
}

Work CausalSoftmax::work_of(const Batch& batch, const Tile& tile) const {
  // Widening a cached row takes as long as this many queries, and a score's exponential this many products.
  constexpr size_t kQueriesOfWidening = 2;
  constexpr size_t kProductsOfScore = 32;
  const size_t slots = config_.visibility.slots(batch.tokens()[tile.tokens.end - 1].position).size();
  const size_t row_bytes =
      config_.keys.row_bytes() + (&config_.values == &config_.keys ? 0 : config_.values.row_bytes());
  return Work::of_floats(slots * row_bytes, slots * (tile.queries() + kQueriesOfWidening) *
                                                (config_.key_size() + config_.value_size + kProductsOfScore));
}

void CausalSoftmax::attend_by_tile(const Job& job) const {
  const std::span<const Tile> tiles = cut_into_tiles(job.pass.batch, heads_[rank_], 1);
  Work work;
  for (const Tile& tile : tiles) work += work_of(job.pass.batch, tile);
  job.pass.pool.run(tiles.size(), work, [&](size_t index, size_t thread) {
    const Tile& tile = tiles[index];
    TileAttention attention = start(job, tile, thread);
    const TileAttention::Partials totals = attention.attend_all();
    for (size_t query = 0; query < tile.queries(); ++query)
      totals[query].finish(&job.out[tile.token_of(query)][tile.head_of(query) * config_.value_size]);
  });
}

Partial CausalSoftmax::of_lane(size_t token, size_t lane, size_t head) const {
  float* start = &lanes_[token * kLanes + lane][head * (kPartFloats + config_.value_size)];
  return {*reinterpret_cast<kernels::SoftmaxPart*>(start), {start + kPartFloats, config_.value_size}};
}

void CausalSoftmax::attend_by_lane(const Job& job, Range heads, bool among_ranks) const {
  const Batch& batch = job.pass.batch;
  std::array<size_t, kLanes> lanes{};
  size_t lane_count = 0;
  size_t filled_lanes = 0;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    if (among_ranks && heads_by_lane_[lane][rank_].empty()) continue;
    lanes[lane_count++] = lane;
    filled_lanes += lane < lanes_in_use(batch) ? 1 : 0;
  }
  const std::span<const Tile> tiles = cut_into_tiles(batch, heads, std::max<size_t>(filled_lanes, 1));
  Work work;
  for (const Tile& tile : tiles) work += work_of(batch, tile);
  work = work.times(static_cast<double>(filled_lanes) / static_cast<double>(lanes_in_use(batch)));
  job.pass.pool.run(tiles.size() * lane_count, work, [&](size_t task, size_t thread) {
    const Tile& tile = tiles[task % tiles.size()];
    const size_t lane = lanes[task / tiles.size()];
    if (among_ranks && !heads_by_lane_[lane][rank_].contains(tile.heads.begin)) return;
    TileAttention attention = start(job, tile, thread);
    const TileAttention::Partials partials = attention.attend_lane(lane);
    for (size_t query = 0; query < tile.queries(); ++query) {
      const Partial kept = of_lane(tile.token_of(query), lane, tile.head_of(query));
      kept.clear();
      kept.merge(job.pass.kernels, partials[query]);
    }
  });
}

void CausalSoftmax::gather_lanes(const Job& job) const {
  std::array<comm::Transfer, kLanes> transfers;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    transfers[lane] = {lanes_[lane].data(),
                       job.queries.count,
                       kLanes * lanes_.stride * sizeof(float),
                       (kPartFloats + config_.value_size) * sizeof(float),
                       heads_by_lane_[lane],
                       heads_};
  }
  job.pass.group.exchange(transfers, job.pass.pool);
}

void CausalSoftmax::merge_lanes(const Job& job) const {
  const Range heads = heads_[rank_];
  job.pass.pool.for_each(job.queries.count * heads.size(), kLanes * config_.value_size, [&](size_t index) {
    const size_t token = index / heads.size();
    const size_t head = heads.begin + index % heads.size();
    const Partial total = of_lane(token, 0, head);
    for (size_t lane = 1; lane < kLanes; ++lane) total.merge(job.pass.kernels, of_lane(token, lane, head));
    total.finish(&job.out[token][head * config_.value_size]);
  });
}

}  // namespace numoe::engine
