#include "engine/blocks/attention/tile_attention.h"

#include <fmt/format.h>

namespace numoe::engine {

using kernels::kBlockPositions;

void require_cacheable(const Keys& keys, const std::string& key, size_t width) {
  if (width > kernels::kMostCachedWidth)
    keys.reject(key, fmt::format("makes a cached row of {} values, above the limit of {}", width,
                                 kernels::kMostCachedWidth));
}

void Partial::merge(const kernels::KernelSet& kernels, const Partial& added) const {
  const kernels::SoftmaxBlend blend = kernels::merge_parts(part, added.part);
  if (blend.replaces) {
    std::ranges::copy(added.values, values.begin());
  } else if (!blend.adds_nothing) {
    kernels.blend(values, blend.own_factor, added.values.data(), blend.added_factor);
  }
}

void Partial::finish(float* out) const {
  const float inverse = 1 / part.sum;
  std::ranges::transform(values, out, [&](float value) { return value * inverse; });
}

size_t TileAttention::scratch_size(const SoftmaxConfig& config) {
  return Tile::kMostQueries * (kBlockPositions + kBufferCount * config.value_size);
}

TileAttention::TileAttention(const SoftmaxConfig& config, const Pass& pass, Rows queries, const Tile& tile,
                             float* scratch)
    : config_(config),
      pass_(pass),
      tile_(tile),
      tokens_(pass.batch.tokens().subspan(tile.tokens.begin, tile.tokens.size())),
      slots_{config.visibility.slots(tokens_.front().position).begin,
             config.visibility.slots(tokens_.back().position).end},
      blocks_{slots_.begin / kBlockPositions, ceil_div(slots_.end, kBlockPositions)},
      scratch_(scratch) {
  for (size_t query = 0; query < tile.queries(); ++query)
    queries_[query] = &queries[tile.token_of(query)][tile.head_of(query) * config.key_size()];
}

TileAttention::Partials TileAttention::buffer(Buffer which) {
  return {parts_[which].data(),
          scratch_ + Tile::kMostQueries * (kBlockPositions + which * config_.value_size), config_.value_size};
}

size_t TileAttention::first_block_of(size_t lane) const {
  return blocks_.begin + (lane + kLanes - blocks_.begin % kLanes) % kLanes;
}

size_t TileAttention::block_after(size_t block) const {
  return blocks_.contains(block + kLanes) ? block + kLanes : first_block_of((block + 1) % kLanes);
}

TileAttention::Partials TileAttention::attend_lane(size_t lane) {
  attend_lane(lane, buffer(kOfLane));
  return buffer(kOfLane);
}

TileAttention::Partials TileAttention::attend_all() {
  attend_lane(0, buffer(kOfTile));
  for (size_t lane = 1; lane < kLanes; ++lane) {
    if (blocks_.contains(first_block_of(lane))) merge(buffer(kOfTile), attend_lane(lane));
  }
  return buffer(kOfTile);
}

void TileAttention::attend_lane(size_t lane, Partials result) {
  const size_t first = first_block_of(lane);
  if (!blocks_.contains(first)) return clear(result);
  attend_block(first, result);
  for (size_t block = first + kLanes; block < blocks_.end; block += kLanes) {
    attend_block(block, buffer(kOfBlock));
    merge(result, buffer(kOfBlock));
  }
}

void TileAttention::find_rows(const Cache& cache, size_t block, BlockRows& found) const {
  if (std::exchange(found.block, block) == block) return;
  found.slots = Range{block, block + 1}.scaled(kBlockPositions).overlap(slots_);
  if (found.slots.empty()) return;
  const Visibility& visibility = config_.visibility;
  const Placement& sequence = tokens_.front().run->sequence;
  const size_t head = tile_.heads.begin / config_.group;
  if (!visibility.chooses(tokens_.front().position))
    return cache.find_rows(sequence, head, found.slots, found.rows.data());
  const uint32_t* chosen = visibility.chosen + tile_.tokens.begin * visibility.most_slots + found.slots.begin;
  for (size_t i = 0; i < found.slots.size(); ++i) found.rows[i] = cache.row(sequence, head, chosen[i]);
}

void TileAttention::attend_block(size_t block, Partials result) {
  const kernels::KernelSet& kernels = pass_.kernels;
  const size_t queries = tile_.queries();
  find_rows(config_.keys, block, keys_);
  find_rows(config_.values, block, values_);
  const size_t first_slot = block * kBlockPositions;
  float* scores = scratch_ + (keys_.slots.begin - first_slot);

  // Each product fetches the rows of the next.
  const size_t unread_bytes = &config_.values == &config_.keys ? 0 : config_.values.row_bytes();
  kernels.cache(config_.keys.shape().type.format)
      .score({keys_.all(), config_.key_size(), values_.all(), unread_bytes}, {queries_.data(), queries},
             scores);
  for (size_t token = 0, query = 0; token < tokens_.size(); ++token) {
    const Range seen = config_.visibility.slots(tokens_[token].position).overlap(keys_.slots);
    for (size_t head = 0; head < tile_.heads.size(); ++head, ++query) {
      float* row = scratch_ + query * kBlockPositions;
      if (seen.empty()) {
        std::fill_n(row, kBlockPositions, 0.0F);
        result[query].clear();
      } else {
        result.parts[query] =
            kernels.exponentiate_scores(row, {seen.begin - first_slot, seen.end - first_slot}, config_.scale);
      }
    }
  }
  find_rows(config_.keys, block_after(block), keys_);
  kernels.cache(config_.values.shape().type.format)
      .mix({values_.all(), config_.value_size, keys_.all(), config_.keys.row_bytes()}, scores, queries,
           result.values);
}

void TileAttention::merge(Partials into, Partials added) const {
  for (size_t query = 0; query < tile_.queries(); ++query) into[query].merge(pass_.kernels, added[query]);
}

void TileAttention::clear(Partials partials) const {
  for (size_t query = 0; query < tile_.queries(); ++query) partials[query].clear();
}

}  // namespace numoe::engine
