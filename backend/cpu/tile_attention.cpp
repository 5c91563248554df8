#include "backend/cpu/tile_attention.h"

#include <algorithm>
#include <utility>

namespace numoe::backend {

using kernels::kBlockPositions;
using kernels::kMostQueries;

void Partial::merge(const kernels::KernelSet& kernels, const Partial& added) const {
  const kernels::SoftmaxBlend blend = kernels::merge_parts(part, added.part);
  if (blend.replaces) {
    std::ranges::copy(added.values, values.begin());
  } else if (!blend.adds_nothing) {
    kernels.rows.blend(values, blend.own_factor, added.values.data(), blend.added_factor);
  }
}

void Partial::finish(const Attention& attention, size_t token, size_t head) const {
  const float factor = attention.final_factor(part, head);
  std::ranges::transform(values, &attention.out[token][head * values.size()],
                         [&](float value) { return value * factor; });
}

size_t TileAttention::scratch_size(size_t value_size) {
  return kMostQueries *
         (kBlockPositions + sizeof(kernels::PreparedQuery) / sizeof(float) + kBufferCount * value_size);
}

TileAttention::TileAttention(const Attention& attention, const Batch& batch,
                             const kernels::KernelSet& kernels, const Tile& tile, float* scratch)
    : attention_(attention),
      kernels_(kernels),
      tile_(tile),
      tokens_(std::span(batch.tokens).subspan(tile.tokens.begin, tile.tokens.size())),
      scratch_(scratch) {}

std::span<const kernels::PreparedQuery> TileAttention::prepare(const kernels::KernelSet& kernels,
                                                               const CacheView& keys, Rows queries,
                                                               const Tile& tile, float* scratch) {
  auto* prepared = reinterpret_cast<kernels::PreparedQuery*>(scratch + kMostQueries * kBlockPositions);
  for (size_t query = 0; query < tile.queries(); ++query) {
    kernels.cache(keys.format)
        .prepare(queries[tile.token_of(query)].subspan(tile.head_of(query) * keys.width, keys.width),
                 prepared[query]);
  }
  return {prepared, tile.queries()};
}

TileAttention::Partials TileAttention::buffer(Buffer which) {
  return {parts_[which].data(), scratch_ + scratch_size(0) + kMostQueries * which * attention_.value_size,
          attention_.value_size};
}

void TileAttention::turn_to(const KeySource& source) {
  if (std::exchange(source_, &source) == &source) return;
  entries_ = {source.visibility.entries(tokens_.front().position).begin,
              source.visibility.entries(tokens_.back().position).end};
  blocks_ = {entries_.begin / kBlockPositions, ceil_div(entries_.end, kBlockPositions)};
  keys_.block = values_.block = SIZE_MAX;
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
    if (attend_lane(lane, buffer(kOfLane))) merge(buffer(kOfTile), buffer(kOfLane));
  }
  return buffer(kOfTile);
}

bool TileAttention::attend_lane(size_t lane, Partials result) {
  for (size_t query = 0; query < tile_.queries(); ++query) result[query].clear();
  bool has_block = false;
  for (const KeySource& source : attention_.sources()) {
    turn_to(source);
    for (size_t block = first_block_of(lane); block < blocks_.end; block += kLanes, has_block = true)
      add_block(block, result);
  }
  return has_block;
}

void TileAttention::find_rows(const CacheView& cache, size_t block, BlockRows& found) const {
  if (std::exchange(found.block, block) == block) return;
  const Range entries = Range{block, block + 1}.scaled(kBlockPositions).overlap(entries_);
  const size_t skipped = entries.begin % kBlockPositions;
  found.count = entries.empty() ? 0 : skipped + entries.size();
  if (entries.empty()) return;
  const Visibility& visibility = source_->visibility;
  const SequencePages& sequence = tokens_.front().run->sequence;
  const size_t head = tile_.heads.begin / attention_.group;
  if (const size_t position = tokens_.front().position; visibility.chooses(position)) {
    for (size_t i = 0; i < entries.size(); ++i)
      found.rows[skipped + i] =
          cache.row(sequence, head, visibility.row_of(tile_.tokens.begin, position, entries.begin + i));
  } else {
    cache.find_rows(sequence, head, entries, &found.rows[skipped]);
  }
  // Rows before a window may be gone. A stand-in keeps the others in their places, and so the sums in their
  // order.
  std::fill_n(found.rows.begin(), skipped, found.rows[skipped]);
}

void TileAttention::add_block(size_t block, Partials result) {
  const size_t queries = tile_.queries();
  if (queries_.empty()) queries_ = prepare(kernels_, source_->keys, attention_.queries, tile_, scratch_);
  find_rows(source_->keys, block, keys_);
  find_rows(source_->values, block, values_);
  const size_t first_entry = block * kBlockPositions;

  // Each product fetches the rows of the next.
  const size_t unread_bytes = source_->values.data == source_->keys.data ? 0 : source_->values.row_bytes;
  kernels_.cache(source_->keys.format)
      .score({keys_.all(), source_->keys.width, values_.all(), unread_bytes}, queries_, scratch_);
  std::array<kernels::SoftmaxBlend, kMostQueries> blends;
  for (size_t token = 0, query = 0; token < tokens_.size(); ++token) {
    const Range seen = source_->visibility.entries(tokens_[token].position)
                           .overlap({first_entry, first_entry + kBlockPositions});
    for (size_t head = 0; head < tile_.heads.size(); ++head, ++query) {
      float* row = scratch_ + query * kBlockPositions;
      kernels::SoftmaxPart part{0, 0};
      if (seen.empty())
        std::fill_n(row, kBlockPositions, 0.0F);
      else
        part = kernels_.exponentiate_scores(row, {seen.begin - first_entry, seen.end - first_entry},
                                            attention_.scale);
      blends[query] = kernels::merge_parts(result.parts[query], part);
    }
  }
  find_rows(source_->keys, block_after(block), keys_);
  kernels_.cache(source_->values.format)
      .mix({values_.all(), attention_.value_size, keys_.all(), source_->keys.row_bytes}, scratch_,
           {blends.data(), queries}, result.values);
}

void TileAttention::merge(Partials into, Partials added) const {
  for (size_t query = 0; query < tile_.queries(); ++query) into[query].merge(kernels_, added[query]);
}

}  // namespace numoe::backend
