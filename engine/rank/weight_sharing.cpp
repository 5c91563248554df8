#include "engine/rank/weight_sharing.h"

#include <xxhash.h>

#include <filesystem>

namespace numoe::engine {
namespace {

/// The source's digest stands for the packers, and for how each family orders its rows.
uint64_t layout_of(Shard& shard, const ModelFiles& files, std::span<const unsigned> nodes) {
  std::vector<uint64_t> numbers(nodes.begin(), nodes.end());
  numbers.insert(numbers.end(), {nodes.size(), shard.memory.weights.shared_bytes(), files.model.version(),
                                 files.draft ? files.draft->version() : 0});
  for (const WeightLoader* loader : shard.loaders()) {
    numbers.push_back(loader->chunks().size());
    for (const Chunk& chunk : loader->chunks()) {
      if (chunk.memory != &shard.memory.weights) continue;
      numbers.insert(numbers.end(),
                     {chunk.tensor->shard, chunk.tensor->offset, chunk.rows.begin, chunk.rows.end,
                      chunk.source_rows(chunk.rows.begin), chunk.is_transposed ? 1U : 0U,
                      shard.memory.weights.shared_offset(chunk.panels)});
    }
  }
  return XXH3_64bits_withSeed(numbers.data(), numbers.size() * sizeof(uint64_t),
                              XXH3_64bits(comm::kSourceDigest.data(), comm::kSourceDigest.size()));
}

}  // namespace

std::string kept_name_of(const std::string& model_path) {
  return std::filesystem::weakly_canonical(model_path);
}

WeightSharing::WeightSharing(Shard& shard, const ModelFiles& files, const control::Load& load,
                             const Shard::Owner& owner)
    : shard_(shard),
      serves_cards_(!shard.memory.experts.own().empty() && owner.rank != 0 &&
                    owner.hosts[0].contains(owner.rank)) {
  if (!load.keeps_weights()) return;
  label_ = {kept_name_of(load.model_path()),
            files.model.version(),
            layout_of(shard, files, owner.nodes),
            static_cast<uint32_t>(owner.rank),
            static_cast<uint32_t>(owner.hosts.back().end),
            owner.nodes};
}

void WeightSharing::share(int segment, const Mapping& mapping) {
  shard_.memory.weights.share(mapping.get());
  segment_ = segment;
}

void WeightSharing::attach() {
  if (!label_) return;
  for (const node::KeptSlice& slice : node::list_kept_slices()) {
    const bool matches =
        slice.is_whole && slice.label.layout == label_->layout && slice.label.model == label_->model;
    const Mapping mapping = matches ? map_segment(slice.segment) : Mapping();
    if (!mapping || size_of(mapping) != bytes_) continue;
    share(slice.segment, mapping);
    shard_.memory.weights.touch();
    for (WeightLoader* loader : shard_.loaders()) loader->leave_out(shard_.memory.weights);
    return;
  }
}

void WeightSharing::free_stale() const {
  if (!label_) return;
  for (const node::KeptSlice& slice : node::list_kept_slices()) {
    // One on other nodes may be that of a replica.
    const std::vector<unsigned>& nodes = slice.label.nodes;
    const bool is_elsewhere =
        !nodes.empty() && std::ranges::find_first_of(nodes, label_->nodes) == nodes.end();
    const bool is_of_use = is_elsewhere && slice.is_whole && slice.label.ranks == label_->ranks &&
                           slice.label.file_version == label_->file_version;
    if (slice.label.model == label_->model && !slice.is_in_use && !is_of_use) slice.free();
  }
}

void WeightSharing::create(Executor& threads, control::RankReport& report) {
  report.set_found_kept_weights(label_ && (segment_ >= 0 || bytes_ == 0));
  if (segment_ >= 0 || bytes_ == 0 || (!label_ && !serves_cards_)) return;
  if (label_) {
    const auto [slice, mapping] = node::create_kept_slice(*label_, bytes_);
    share(new_slice_.emplace(slice).segment, mapping);
  } else {
    const int segment = create_segment(bytes_);
    const Mapping mapping = segment >= 0 ? map_segment(segment) : Mapping();
    const std::string failure = errno_text();
    if (segment >= 0) release_segment(segment);
    if (!mapping) {
      throw Error(
          "cannot share {} of weights with the GPU: {}; raise the sysctls kernel.shmmax and kernel.shmall",
          format_bytes(bytes_), failure);
    }
    share(segment, mapping);
  }
  report.set_has_small_pages(!shard_.memory.weights.make_huge(threads));
}

void WeightSharing::finish(control::RankReport& report) const {
  if (new_slice_) new_slice_->mark_whole();
  if (!serves_cards_ || segment_ < 0) return;
  report.mutable_shared()->set_segment(segment_);
  for (const std::byte* rows : shard_.memory.experts.own())
    report.mutable_shared()->add_offsets(rows != nullptr ? shard_.memory.weights.shared_offset(rows) : 0);
}

}  // namespace numoe::engine
