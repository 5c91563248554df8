#pragma once

#include <cstddef>
#include <filesystem>

namespace numoe::node {

/// How many CPUs the process's control groups let it keep busy (at least 1), or SIZE_MAX without a limit.
/// `membership` is a file like /proc/self/cgroup, and `mount` a folder like /sys/fs/cgroup.
size_t read_cpu_quota(const std::filesystem::path& membership, const std::filesystem::path& mount);

}  // namespace numoe::node
