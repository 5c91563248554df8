#include "node/limits.h"

#include <gtest/gtest.h>

#include "tests/support/temporary_folder.h"

namespace numoe::node {
namespace {

TEST(Limits, TheQuotaIsTheTightestOfAGroupAndItsAncestors) {
  const testing::TemporaryFolder root;
  const Limits limits(root / "");
  root.write("proc/self/cgroup", "3:cpu,cpuacct:/old\n0::/a/b\n");
  root.write("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
  EXPECT_EQ(limits.cpu_quota(), SIZE_MAX);
  root.write("sys/fs/cgroup/a/cpu.max", "650000 100000\n");
  EXPECT_EQ(limits.cpu_quota(), 6);
  root.write("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_quota_us", "50000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(limits.cpu_quota(), 1);
}

TEST(Limits, AGroupsPageCacheCountsAsFree) {
  const testing::TemporaryFolder root;
  const Limits limits(root / "");
  root.write("proc/self/cgroup", "0::/a/b\n");
  root.write("proc/meminfo", "MemTotal: 90 kB\nMemAvailable:   50 kB\nCached: 7 kB\n");
  root.write("sys/fs/cgroup/a/b/memory.max", "max\n");
  EXPECT_EQ(limits.free_memory(), 50 * 1024);
  root.write("sys/fs/cgroup/a/memory.max", "4096\n");
  root.write("sys/fs/cgroup/a/memory.stat", "anon 1000\nfile 3000\nshmem 96\nanon_thp 500\n");
  EXPECT_EQ(limits.free_memory(), 3000);
}

TEST(Limits, ANodesPageCacheCountsAsFree) {
  const testing::TemporaryFolder root;
  root.write("sys/devices/system/node/node5/meminfo",
             "Node 5 MemTotal: 900 kB\nNode 5 MemFree: 1 kB\nNode 5 Active(anon): 300 kB\n"
             "Node 5 Active(file): 20 kB\nNode 5 Inactive(file): 500 kB\nNode 5 SReclaimable: 4 kB\n");
  EXPECT_EQ(Limits(root / "").free_memory_of_node(5), 525 * 1024);
  EXPECT_EQ(Limits(root / "").free_memory_of_node(4), std::nullopt);
}

}  // namespace
}  // namespace numoe::node
