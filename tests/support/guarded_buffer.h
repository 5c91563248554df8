#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <span>

#include "base/range.h"

namespace numoe::testing {

/// Zeroed memory that ends at an unreadable page, so that running over its end crashes.
template <typename Element>
class GuardedBuffer : public std::span<Element> {
 public:
  explicit GuardedBuffer(size_t count) {
    const auto page = static_cast<size_t>(getpagesize());
    const size_t usable = round_up(count * sizeof(Element), page);
    void* start = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mapping_ = {static_cast<std::byte*>(start), usable + page};
    mprotect(&mapping_[usable], page, PROT_NONE);
    std::span<Element>::operator=({reinterpret_cast<Element*>(&mapping_[usable]) - count, count});
  }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer() { munmap(mapping_.data(), mapping_.size()); }

 private:
  std::span<std::byte> mapping_;
};

}  // namespace numoe::testing
