#include "backend/kv_cache.h"

#include <algorithm>
#include <array>

#include "kernels/formats/cached_row.h"

namespace numoe::backend {

using kernels::kCachedBlockValues;

void CacheView::find_rows(const SequencePages& sequence, size_t head, Range indices,
                          const std::byte** rows) const {
  for (size_t done = 0; done < indices.size();) {
    const std::byte* next = row(sequence, head, indices.begin + done);
    const size_t end = std::min(indices.size(), done + rows_in_line(indices.begin + done));
    for (; done < end; ++done, next += row_bytes) rows[done] = next;
  }
}

void CacheView::store(const SequencePages& sequence, size_t head, size_t index, const float* values) const {
  std::byte* stored = row(sequence, head, index);
  const size_t whole = width / kCachedBlockValues * kCachedBlockValues;
  encoding->quantize_row({values, whole}, stored);
  if (whole == width) return;
  std::array<float, kCachedBlockValues> last{};
  std::copy(values + whole, values + width, last.begin());
  encoding->quantize_row(
      last, stored + whole / kCachedBlockValues * (row_bytes / ceil_div(width, kCachedBlockValues)));
}

}  // namespace numoe::backend
