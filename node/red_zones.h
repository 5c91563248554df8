#pragma once

#include <cstddef>
#include <span>
#include <vector>

#ifdef NUMOE_RED_ZONES
#include <sanitizer/asan_interface.h>
#endif

namespace numoe::node {

/// AddressSanitizer knows only the heap's buffers. This tells it of the gaps between those of an arena.
class RedZones {
 public:
  RedZones() = default;
  RedZones(const RedZones&) = delete;
  RedZones& operator=(const RedZones&) = delete;
  ~RedZones() { lift(); }

#ifdef NUMOE_RED_ZONES
  static constexpr size_t kLeastBytes = 64;

  void add(std::span<std::byte> gap) {
    __asan_poison_memory_region(gap.data(), gap.size());
    gaps_.push_back(gap);
  }
  void lift() const {
    for (const std::span<std::byte> gap : gaps_) __asan_unpoison_memory_region(gap.data(), gap.size());
  }

 private:
  std::vector<std::span<std::byte>> gaps_;
#else
  static constexpr size_t kLeastBytes = 0;

  void add(std::span<std::byte> /*gap*/) {}
  void lift() const {}
#endif
};

}  // namespace numoe::node
