#include "engine/cache/page_table.h"

#include <cassert>

#include "base/range.h"
#include "kernels/kernel_set.h"

namespace numoe::engine {

using kernels::kBlockPositions;

PageTable::PageTable(size_t context, size_t sequences)
    : context_(context),
      page_count_(ceil_div(context, kBlockPositions) + sequences - 1),
      sequences_(sequences) {
  returned_pages_.reserve(page_count_);
  for (Sequence& sequence : sequences_) sequence.pages.reserve(page_count_);
}

void PageTable::resize(size_t sequence, size_t length) {
  auto& [old_length, settled, pages] = sequences_[sequence];
  positions_in_use_ += length - old_length;
  assert(positions_in_use_ <= context_);
  old_length = length;
  settled = std::min(settled, length);
  const size_t needed = ceil_div(length, kBlockPositions);
  for (; pages.size() > needed; pages.pop_back()) returned_pages_.push_back(pages.back());
  for (; pages.size() < needed && !returned_pages_.empty(); returned_pages_.pop_back())
    pages.push_back(returned_pages_.back());
  while (pages.size() < needed) pages.push_back(first_fresh_page_++);
}

}  // namespace numoe::engine
