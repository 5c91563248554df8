#include "node/limits.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "base/units.h"

namespace numoe::node {
namespace {

namespace fs = std::filesystem;

uint64_t quota_of_group(const fs::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(folder / "cpu.max") >> quota >> period;  // Version 2; "max" leaves both 0.
  std::ifstream(folder / "cpu.cfs_quota_us") >> quota;   // Version 1; -1 is no limit.
  std::ifstream(folder / "cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? static_cast<uint64_t>(std::max<int64_t>(1, quota / period)) : UINT64_MAX;
}

uint64_t room_in_group(const fs::path& folder) {
  uint64_t limit = 0;
  std::ifstream(folder / "memory.max") >> limit;  // Version 2; "max" leaves it 0.
  std::ifstream(folder / "memory.limit_in_bytes") >> limit;
  const uint64_t held = sum_of_fields(folder / "memory.stat", {"total_rss", "total_shmem"})
                            .value_or(sum_of_fields(folder / "memory.stat", {"anon", "shmem"}).value_or(0));
  return limit != 0 ? limit - std::min(limit, held) : UINT64_MAX;
}

}  // namespace

std::optional<uint64_t> sum_of_fields(const fs::path& path, std::initializer_list<std::string_view> labels) {
  std::optional<uint64_t> sum;
  std::ifstream words(path);
  for (std::string word; words >> word;) {
    if (uint64_t value = 0; std::ranges::count(labels, word) != 0 && words >> value)
      sum = sum.value_or(0) + value;
  }
  return sum;
}

uint64_t Limits::tightest(uint64_t (*limit_of_group)(const fs::path&)) const {
  uint64_t limit = UINT64_MAX;
  std::ifstream lines(root_ / "proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, group);) {
    // A limit on any ancestor applies too.
    fs::path folder = root_ / "sys/fs/cgroup" / controllers;
    limit = std::min(limit, limit_of_group(folder));
    for (const fs::path& name : fs::path(group).relative_path())
      limit = std::min(limit, limit_of_group(folder /= name));
  }
  return limit;
}

size_t Limits::cpu_quota() const { return tightest(quota_of_group); }

uint64_t Limits::free_memory() const {
  return std::min(sum_of_fields(root_ / "proc/meminfo", {"MemAvailable:"}).value_or(UINT64_MAX / kKiB) * kKiB,
                  tightest(room_in_group));
}

std::optional<uint64_t> Limits::free_memory_of_node(unsigned node) const {
  const std::optional<uint64_t> kibibytes =
      sum_of_fields(root_ / fmt::format("sys/devices/system/node/node{}/meminfo", node),
                    {"MemFree:", "Active(file):", "Inactive(file):", "SReclaimable:"});
  return kibibytes ? std::optional(*kibibytes * kKiB) : std::nullopt;
}

}  // namespace numoe::node
