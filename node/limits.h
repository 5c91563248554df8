#pragma once

#include <cstddef>
#include <filesystem>

namespace numoe::node {

/// How many CPUs the process's control groups let it keep busy (at least 1), or SIZE_MAX without a limit.
/// `membership` is a file like /proc/self/cgroup, and `mount` a folder like /sys/fs/cgroup.
size_t read_cpu_quota(const std::filesystem::path& membership, const std::filesystem::path& mount);

/// The bytes that are free or reclaimable by a `summary` like /proc/meminfo, or the control groups' limit if
/// less.
size_t read_available_memory(const std::filesystem::path& summary = "/proc/meminfo",
                             const std::filesystem::path& membership = "/proc/self/cgroup",
                             const std::filesystem::path& mount = "/sys/fs/cgroup");

}  // namespace numoe::node
