#include "engine/cache/cache.h"

#include "base/error.h"
#include "kernels/formats/cached_row.h"

namespace numoe::engine {
namespace {

using kernels::CacheFormat;
using kernels::FloatBlock;
using kernels::kCachedBlockValues;

const std::array kTypes{
    CacheType{control::CACHE_F16, "f16", CacheFormat::kF16, kernels::kF16Format,
              sizeof(FloatBlock<kernels::F16>)},
    CacheType{control::CACHE_Q8_0, "q8_0", CacheFormat::kQ8, kernels::kQ8Format, sizeof(kernels::Q8Block)},
    CacheType{control::CACHE_BF16, "bf16", CacheFormat::kBf16, kernels::kBf16Format,
              sizeof(FloatBlock<kernels::Bf16>)},
    CacheType{control::CACHE_F32, "f32", CacheFormat::kF32, kernels::kF32Format, sizeof(FloatBlock<float>)}};

}  // namespace

const CacheType& cache_type(control::CacheTypeId id) { return kTypes.at(static_cast<size_t>(id)); }

const CacheType& cache_type(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &CacheType::name);
  if (found == kTypes.end())
    throw Error("there is no cache type '{}'; give -ctk and -ctv f16, q8_0, bf16 or f32", name);
  return *found;
}

Cache::Cache(CacheShape wanted, size_t rank, const PageTable& pages, Memory& owner)
    : CacheView{.format = wanted.type.format,
                .encoding = &wanted.type.encoding,
                .first_head = wanted.heads[rank].begin,
                .heads = wanted.heads[rank].size(),
                .width = wanted.width,
                .row_bytes = ceil_div(wanted.width, kCachedBlockValues) * wanted.type.block_bytes,
                .ring_rows = std::min(wanted.retention.ring_rows, pages.context()),
                .ratio = wanted.ratio},
      shape(std::move(wanted)),
      memory(owner),
      bytes((is_ring() ? pages.sequence_count() : pages.page_count()) * heads * segment_rows() * row_bytes) {
  data = owner.allocate<std::byte>(bytes).data();
}

}  // namespace numoe::engine
