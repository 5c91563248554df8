#include "node/cpu_quota.h"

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

}  // namespace

size_t read_cpu_quota(const fs::path& membership, const fs::path& mount) {
  size_t quota = SIZE_MAX;
  std::ifstream lines(membership);
  for (std::string id, controllers, group;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, group);) {
    // A limit on any ancestor applies too.
    fs::path folder = mount / controllers;
    quota = std::min(quota, quota_of_group(folder));
    for (const fs::path& name : fs::path(group).relative_path())
      quota = std::min(quota, quota_of_group(folder /= name));
  }
  return quota;
}

}  // namespace numoe::node
