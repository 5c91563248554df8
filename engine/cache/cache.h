#pragma once

#include <deque>
#include <span>
#include <string_view>

#include "backend/kv_cache.h"
#include "base/memory.h"
#include "engine/cache/page_table.h"
#include "engine/sharding/plan.h"
#include "kernels/formats/weight_format.h"

namespace numoe::engine {

/// A type in which rows can be cached.
struct CacheType {
  control::CacheTypeId id;
  std::string_view name;
  kernels::CacheFormat format;
  const kernels::WeightFormat& encoding;
  size_t block_bytes;
};

const CacheType& cache_type(control::CacheTypeId id);
/// Throws an Error for an unknown name.
const CacheType& cache_type(std::string_view name);

/// The positions of a sequence that a cache keeps: all, in shared pages, or the latest, in a ring of its own.
struct Retention {
  size_t ring_rows = 0;  ///< 0 keeps all.
  size_t history = 0;    ///< The rows before a sequence's settled length that are still needed.

  /// One row that stands for all settled positions.
  static constexpr Retention summary() { return {1, 1}; }
};

struct CacheShape {
  const CacheType& type;
  size_t width;
  Shares heads;  ///< Ranks may hold the same ones.
  Retention retention = {};
  size_t ratio = 1;  ///< The positions that a row stands for. Above 1, it requires pages.
};

/// One KV cache of a layer: a row of values for each position and head of each sequence. Keys, values, MLA's
/// latents and recurrent states are all kept so, and one routine saves them all.
struct Cache : backend::CacheView {
  Cache(CacheShape wanted, size_t rank, const PageTable& pages, Memory& owner);

  CacheShape shape;
  const Memory& memory;
  size_t bytes;
};

/// This rank's share of all of a model's caches, in the order in which the layers asked for them.
class Caches {
 public:
  Caches(size_t rank, const PageTable& pages) : rank_(rank), pages_(pages) {}

  const Cache& add(CacheShape shape, Memory& memory) {
    return all_.emplace_back(std::move(shape), rank_, pages_, memory);
  }

  [[nodiscard]] const std::deque<Cache>& all() const { return all_; }
  [[nodiscard]] const PageTable& pages() const { return pages_; }
  /// Whether some keep only the latest positions, so that only a checkpoint leads back to an earlier one.
  [[nodiscard]] bool needs_checkpoints() const { return std::ranges::any_of(all_, &Cache::is_ring); }

 private:
  size_t rank_;
  const PageTable& pages_;
  std::deque<Cache> all_;
};

}  // namespace numoe::engine
