#include "coordinator/chat/efforts.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace numoe::coordinator {
namespace {

constexpr std::array<std::string_view, 7> kEffortLevels{"max", "xhigh",   "high", "medium",
                                                        "low", "minimal", "none"};

}  // namespace

Efforts::Efforts(FunctionRef<bool(std::string_view)> knows) {
  for (size_t level = 0; level < kEffortLevels.size(); ++level) {
    if (knows(kEffortLevels[level])) known_.push_back(static_cast<int>(level));
  }
}

std::string_view Efforts::nearest(std::string_view effort) const {
  const auto* wanted = std::ranges::find(kEffortLevels, effort);
  if (wanted == kEffortLevels.end() || known_.empty()) return effort;
  const auto distance = [&](int level) { return std::abs(level - (wanted - kEffortLevels.begin())); };
  return kEffortLevels[static_cast<size_t>(std::ranges::min(known_, {}, distance))];
}

}  // namespace numoe::coordinator
