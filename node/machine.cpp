#include "node/machine.h"

#include <hwloc.h>

#include <new>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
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

using Hwloc = std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)>;

Hwloc start_hwloc() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw std::bad_alloc();
  return {topology, hwloc_topology_destroy};
}

Topology topology_of(hwloc_topology_t hwloc) {
  Topology result;
  std::set<hwloc_obj_t> usable_sockets;
  hwloc_obj_t object = nullptr;
  const int core_depth = hwloc_get_type_or_below_depth(hwloc, HWLOC_OBJ_CORE);
  while ((object = hwloc_get_next_obj_by_depth(hwloc, core_depth, object)) != nullptr) {
    // The nearest memory, which need not be the first that the core can reach.
    hwloc_obj_t holder = object;
    while (holder != nullptr && holder->memory_arity == 0) holder = holder->parent;
    const int node = holder != nullptr ? hwloc_bitmap_first(holder->memory_first_child->nodeset) : -1;
    result.cores.push_back({members(object->cpuset), static_cast<unsigned>(node)});
    if (const hwloc_obj* memory = hwloc_get_numanode_obj_by_os_index(hwloc, result.cores.back().node);
        memory != nullptr && memory->attr->numanode.local_memory != 0)
      usable_sockets.insert(hwloc_get_ancestor_obj_by_type(hwloc, HWLOC_OBJ_PACKAGE, object));
  }
  while ((object = hwloc_get_next_obj_by_type(hwloc, HWLOC_OBJ_NUMANODE, object)) != nullptr) {
    if (const uint64_t bytes = object->attr->numanode.local_memory) result.nodes[object->os_index] = {bytes};
  }
  if (!usable_sockets.empty())
    result.nodes_per_socket =
        static_cast<double>(result.usable_nodes().size()) / static_cast<double>(usable_sockets.size());
  return result;
}

}  // namespace

Topology read_topology(const std::filesystem::path& xml) {
  constexpr size_t kMostBytes = 64 * kMiB;
  const std::string text = File(xml, File::Mode::kRead).read_to_end(kMostBytes);
  const Hwloc hwloc = start_hwloc();
  const std::string_view markup = std::string_view(text).substr(std::min(text.find('<'), text.size()));
  if (hwloc_topology_set_xmlbuffer(hwloc.get(), markup.data(), static_cast<int>(markup.size() + 1)) != 0 ||
      hwloc_topology_load(hwloc.get()) != 0) {
    throw Error("'{}' is no topology that hwloc can read; write one on that host with: lstopo --of xml FILE",
                xml.string());
  }
  return topology_of(hwloc.get());
}

Machine::Machine() : hwloc_(start_hwloc()) {
  if (hwloc_topology_load(hwloc_.get()) != 0) {
    throw Error("hwloc cannot read this host's topology: {}; check that /sys is mounted", errno_text());
  }
}

Topology Machine::topology() const {
  Topology result = topology_of(hwloc_.get());
  const Limits limits;
  result.cpu_quota = limits.cpu_quota();
  result.free_bytes = limits.free_memory();
  for (auto& [node, memory] : result.nodes)
    memory.free_bytes = std::min(memory.bytes, limits.free_memory_of_node(node).value_or(UINT64_MAX));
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
