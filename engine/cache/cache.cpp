#include "engine/cache/cache.h"

#include "base/error.h"
#include "kernels/formats/cached_row.h"

namespace numoe::engine {
namespace {

using kernels::CacheFormat;
using kernels::FloatBlock;
using kernels::kCachedBlockValues;

const std::array kTypes{
    CacheType{"f16", CacheFormat::kF16, kernels::kF16Format, sizeof(FloatBlock<kernels::F16>)},
    CacheType{"q8_0", CacheFormat::kQ8, kernels::kQ8Format, sizeof(kernels::Q8Block)},
    CacheType{"bf16", CacheFormat::kBf16, kernels::kBf16Format, sizeof(FloatBlock<kernels::Bf16>)},
    CacheType{"f32", CacheFormat::kF32, kernels::kF32Format, sizeof(FloatBlock<float>)}};

}  // namespace

const CacheType& cache_type(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &CacheType::name);
  if (found == kTypes.end())
    throw Error("there is no cache type '{}'; give -ctk and -ctv f16, q8_0, bf16 or f32", name);
  return *found;
}

Cache::Cache(CacheShape shape, size_t rank, const PageTable& pages, Memory& memory)
    : shape_(std::move(shape)),
      memory_(memory),
      heads_(shape_.heads[rank]),
      row_bytes_(ceil_div(shape_.width, kCachedBlockValues) * shape_.type.block_bytes),
      segment_rows_(is_ring() ? std::min(shape_.retention.ring_rows, pages.context())
                              : kernels::kBlockPositions) {
  const size_t segments = is_ring() ? pages.sequence_count() : pages.page_count();
  data_ = memory.allocate<std::byte>(segments * heads_.size() * segment_rows_ * row_bytes_);
}

void Cache::find_rows(const Placement& sequence, size_t head, Range positions, const std::byte** rows) const {
  const std::byte* first = row(sequence, head, positions.begin);
  const size_t before_wrap = is_ring() ? rows_in_line(positions.begin) : positions.size();
  for (size_t i = 0; i < positions.size(); ++i)
    rows[i] =
        i < before_wrap ? first + i * row_bytes_ : row(sequence, head, 0) + (i - before_wrap) * row_bytes_;
}

void Cache::store(const Placement& sequence, size_t head, size_t position, const float* values) const {
  std::byte* stored = row(sequence, head, position);
  const size_t whole = shape_.width / kCachedBlockValues * kCachedBlockValues;
  shape_.type.encoding.quantize_row({values, whole}, stored);
  if (whole == shape_.width) return;
  std::array<float, kCachedBlockValues> last{};
  std::copy(values + whole, values + shape_.width, last.begin());
  shape_.type.encoding.quantize_row(last, stored + row_bytes_ - shape_.type.block_bytes);
}

}  // namespace numoe::engine
