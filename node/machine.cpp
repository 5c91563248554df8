#include "node/machine.h"

#include <hwloc.h>

#include <new>

#include "base/error.h"
#include "node/limits.h"

namespace numoe::node {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap empty_bitmap() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

CpuList members(hwloc_const_bitmap_t set) {
  CpuList list;
  for (int index = hwloc_bitmap_first(set); index >= 0; index = hwloc_bitmap_next(set, index)) {
    list.push_back(static_cast<unsigned>(index));
  }
  return list;
}

}  // namespace

Machine::Machine() : hwloc_(nullptr, hwloc_topology_destroy) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw std::bad_alloc();
  hwloc_.reset(topology);
  if (hwloc_topology_load(topology) != 0) {
    throw Error("hwloc cannot read this host's topology: {}; check that /sys is mounted", errno_text());
  }
}

Topology Machine::topology() const {
  Topology result;
  result.cpu_quota = read_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup");
  hwloc_obj_t object = nullptr;
  const int core_depth = hwloc_get_type_or_below_depth(hwloc_.get(), HWLOC_OBJ_CORE);
  while ((object = hwloc_get_next_obj_by_depth(hwloc_.get(), core_depth, object)) != nullptr) {
    result.cores.push_back(
        {members(object->cpuset), static_cast<unsigned>(hwloc_bitmap_first(object->nodeset))});
  }
  while ((object = hwloc_get_next_obj_by_type(hwloc_.get(), HWLOC_OBJ_NUMANODE, object)) != nullptr) {
    if (const uint64_t bytes = object->attr->numanode.local_memory)
      result.node_bytes[object->os_index] = bytes;
  }
  return result;
}

CpuList Machine::cpus_of_process(pid_t process) const {
  const Bitmap cpus = empty_bitmap();
  const hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(hwloc_.get());
  if (hwloc_get_proc_cpubind(hwloc_.get(), process, cpus.get(), 0) != 0) return members(allowed);
  hwloc_bitmap_and(cpus.get(), cpus.get(), allowed);
  return members(cpus.get());
}

void Machine::bind_this_thread(const CpuList& cpus) const {
  const Bitmap set = empty_bitmap();
  for (const unsigned cpu : cpus) hwloc_bitmap_set(set.get(), cpu);
  if (hwloc_set_cpubind(hwloc_.get(), set.get(), HWLOC_CPUBIND_THREAD) != 0) {
    const std::string reason = errno_text();
    throw Error("cannot bind a thread to CPU {}: {}; let this process call sched_setaffinity",
                fmt::join(cpus, ","), reason);
  }
}

}  // namespace numoe::node
