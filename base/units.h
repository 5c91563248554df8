#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>

#include "base/range.h"

namespace numoe {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = kKiB * kKiB;
inline constexpr uint64_t kGiB = kMiB * kKiB;

inline std::string format_bytes(uint64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (bytes >= kGiB) return fmt::format("{:.2f} GiB", value / kGiB);
  if (bytes >= kMiB) return fmt::format("{:.1f} MiB", value / kMiB);
  if (bytes >= kKiB) return fmt::format("{:.1f} KiB", value / kKiB);
  return fmt::format("{} bytes", bytes);
}

/// With its last index: "0-17".
inline std::string format_range(Range range) {
  return range.empty() ? "none" : fmt::format("{}-{}", range.begin, range.end - 1);
}

}  // namespace numoe
