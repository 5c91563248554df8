#include "engine/cache/kv_cache.h"

#include "base/error.h"
#include "kernels/half.h"

namespace numoe::engine {
namespace {

using kernels::kBlockPositions;
using kernels::kPanelRows;

template <typename Element>
void store_key(std::span<const float> key, std::byte* block, size_t position) noexcept {
  Element* row = reinterpret_cast<Element*>(block) + position / kPanelRows * key.size() * kPanelRows +
                 position % kPanelRows;
  for (size_t i = 0; i < key.size(); ++i) row[i * kPanelRows] = kernels::from_float<Element>(key[i]);
}

template <typename Element>
void store_value(std::span<const float> value, std::byte* block, size_t position) noexcept {
  for (size_t first = 0; first < value.size(); first += kPanelRows) {
    Element* column = reinterpret_cast<Element*>(block) + first * kBlockPositions + position * kPanelRows;
    const size_t count = std::min(kPanelRows, value.size() - first);
    for (size_t i = 0; i < count; ++i) column[i] = kernels::from_float<Element>(value[first + i]);
  }
}

template <typename Element>
constexpr CacheType make_type(std::string_view name, kernels::Layout layout) {
  return {name, layout, sizeof(Element), store_key<Element>, store_value<Element>};
}

constexpr std::array kTypes{make_type<kernels::F16>("f16", kernels::Layout::kF16),
                            make_type<kernels::Bf16>("bf16", kernels::Layout::kBf16),
                            make_type<float>("f32", kernels::Layout::kF32)};

}  // namespace

const CacheType& cache_type(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &CacheType::name);
  if (found == kTypes.end())
    throw Error("there is no cache type '{}'; give -ctk and -ctv f16, bf16 or f32", name);
  return *found;
}

KvCache::KvCache(node::Arena& memory, size_t pages, Range heads, size_t head_size, const CacheType& keys,
                 const CacheType& values)
    : heads_(heads),
      head_size_(head_size),
      key_type_(keys),
      value_type_(values),
      key_bytes_(kBlockPositions * head_size * keys.element_bytes),
      block_bytes_(key_bytes_ + kBlockPositions * round_up(head_size, kPanelRows) * values.element_bytes),
      data_(memory.allocate<std::byte>(pages * heads.size() * block_bytes_).data()) {}

void KvCache::store(size_t page, size_t head, size_t position, const float* key, const float* value) const {
  key_type_.store_key({key, head_size_}, keys_of(page, head), position);
  value_type_.store_value({value, head_size_}, keys_of(page, head) + key_bytes_, position);
}

void KvCache::score(const kernels::KernelSet& kernels, size_t page, size_t head, size_t positions,
                    std::span<const std::byte* const> queries, float* scores) const {
  kernels.matmul(key_type_.layout)
      .multiply({.panels = keys_of(page, head),
                 .panel_stride = kPanelRows * head_size_ * key_type_.element_bytes,
                 .rows = round_up(positions, kPanelRows),
                 .depth = head_size_,
                 .inputs = queries,
                 .out = scores,
                 .out_stride = kBlockPositions});
}

void KvCache::mix(const kernels::KernelSet& kernels, size_t page, size_t head, size_t positions,
                  std::span<const std::byte* const> weights, float* out) const {
  kernels.matmul(value_type_.layout)
      .multiply({.panels = keys_of(page, head) + key_bytes_,
                 .panel_stride = kPanelRows * kBlockPositions * value_type_.element_bytes,
                 .rows = head_size_,
                 .depth = positions,
                 .inputs = weights,
                 .out = out,
                 .out_stride = head_size_});
}

}  // namespace numoe::engine
