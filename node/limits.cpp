#include "node/limits.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>

namespace numoe::node {
namespace {

namespace fs = std::filesystem;

size_t quota_of_group(const fs::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(folder / "cpu.max") >> quota >> period;  // Version 2; "max" leaves both 0.
  std::ifstream(folder / "cpu.cfs_quota_us") >> quota;   // Version 1; -1 is no limit.
  std::ifstream(folder / "cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? static_cast<size_t>(std::max<int64_t>(1, quota / period)) : SIZE_MAX;
}

size_t memory_limit_of_group(const fs::path& folder) {
  size_t bytes = 0;
  std::ifstream(folder / "memory.max") >> bytes;  // Version 2; "max" leaves it 0.
  std::ifstream(folder / "memory.limit_in_bytes") >> bytes;
  return bytes != 0 ? bytes : SIZE_MAX;
}

size_t tightest_limit(const fs::path& membership, const fs::path& mount,
                      size_t (*limit_of_group)(const fs::path&)) {
  size_t limit = SIZE_MAX;
  std::ifstream lines(membership);
  for (std::string id, controllers, group;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, group);) {
    // A limit on any ancestor applies too.
    fs::path folder = mount / controllers;
    limit = std::min(limit, limit_of_group(folder));
    for (const fs::path& name : fs::path(group).relative_path())
      limit = std::min(limit, limit_of_group(folder /= name));
  }
  return limit;
}

}  // namespace

size_t read_cpu_quota(const fs::path& membership, const fs::path& mount) {
  return tightest_limit(membership, mount, quota_of_group);
}

size_t read_available_memory(const fs::path& summary, const fs::path& membership, const fs::path& mount) {
  std::ifstream words(summary);
  size_t kibibytes = 0;
  for (std::string word; words >> word;) {
    if (word == "MemAvailable:") words >> kibibytes;
  }
  return std::min(kibibytes * 1024, tightest_limit(membership, mount, memory_limit_of_group));
}

}  // namespace numoe::node
