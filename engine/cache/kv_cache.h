#pragma once

#include <span>
#include <string_view>

#include "base/range.h"
#include "kernels/kernel_set.h"
#include "node/arena.h"

namespace numoe::engine {

/// A type in which keys or values can be cached.
struct CacheType {
  std::string_view name;
  kernels::Layout layout;
  size_t element_bytes;
  void (*store_key)(std::span<const float> key, std::byte* block, size_t position) noexcept;
  void (*store_value)(std::span<const float> value, std::byte* block, size_t position) noexcept;
};

/// Throws an Error for an unknown name.
const CacheType& cache_type(std::string_view name);

/// One layer's keys and values, for the KV heads that this rank reads. A block of positions is stored as two
/// packed matrices, so that attention runs on the matrix kernels: the keys have a row for each position, and
/// the values a row for each dimension.
class KvCache {
 public:
  KvCache(node::Arena& memory, size_t pages, Range heads, size_t head_size, const CacheType& keys,
          const CacheType& values);

  /// `position` counts from the start of the page.
  void store(size_t page, size_t head, size_t position, const float* key, const float* value) const;

  /// scores[i · kBlockPositions + p] = queries[i] · key p, for each p < positions.
  void score(const kernels::KernelSet& kernels, size_t page, size_t head, size_t positions,
             std::span<const std::byte* const> queries, float* scores) const;

  /// out[i · head_size + …] = the sum of weights[i][p] · value p, over p < positions.
  void mix(const kernels::KernelSet& kernels, size_t page, size_t head, size_t positions,
           std::span<const std::byte* const> weights, float* out) const;

 private:
  [[nodiscard]] std::byte* keys_of(size_t page, size_t head) const {
    return data_ + (page * heads_.size() + head - heads_.begin) * block_bytes_;
  }

  Range heads_;
  size_t head_size_;
  const CacheType& key_type_;
  const CacheType& value_type_;
  size_t key_bytes_;
  size_t block_bytes_;
  std::byte* data_;
};

}  // namespace numoe::engine
