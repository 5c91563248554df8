#include <sys/resource.h>

#include <fstream>
#include <set>

#include "base/error.h"
#include "base/units.h"
#include "comm/mpirun.h"
#include "comm/shared_memory.h"
#include "node/kept_slices.h"
#include "node/limits.h"
#include "tools/child.h"
#include "tools/doctor/findings.h"

namespace numoe::tools {
namespace {

namespace fs = std::filesystem;

std::string first_line(const fs::path& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

/// Of a file such as "always [madvise] never".
std::string chosen_word(const fs::path& path) {
  const std::string line = first_line(path);
  const size_t first = line.find('[') + 1;
  return line.substr(first, line.find(']') - first);
}

Finding check_governor(const fs::path& root) {
  std::set<std::string> governors;
  std::error_code no_such_folder;
  for (const auto& policy : fs::directory_iterator(root / "sys/devices/system/cpu/cpufreq", no_such_folder))
    governors.insert(first_line(policy.path() / "scaling_governor"));
  governors.erase("");
  if (governors.empty()) return {"governor", "none, so the BIOS or the hypervisor sets the clocks"};
  if (governors == std::set<std::string>{"performance"}) return {"governor", "performance"};
  return {"governor",
          fmt::format("{}, which slows cores that wait for memory", fmt::join(governors, " and ")),
          "echo performance | sudo tee /sys/devices/system/cpu/cpufreq/policy*/scaling_governor"};
}

Finding check_huge_pages(const fs::path& root) {
  const std::string mode = chosen_word(root / "sys/kernel/mm/transparent_hugepage/enabled");
  if (mode == "always" || mode == "madvise") return {"huge pages", mode};
  if (mode.empty())
    return {"huge pages", "not in this kernel", "boot a kernel with CONFIG_TRANSPARENT_HUGEPAGE"};
  return {"huge pages", mode + ", so reading weights misses the TLB every 4 KiB",
          "echo madvise | sudo tee /sys/kernel/mm/transparent_hugepage/enabled"};
}

Finding check_balancing(const fs::path& root) {
  const std::string mode = first_line(root / "proc/sys/kernel/numa_balancing");
  if (mode.empty() || mode == "0") return {"NUMA balancing", "off"};
  return {"NUMA balancing", "on; it spares bound weights, but stalls threads to scan and move other pages",
          "sudo sysctl kernel.numa_balancing=0"};
}

Finding check_swap(const fs::path& root) {
  const uint64_t total = node::sum_of_fields(root / "proc/meminfo", {"SwapTotal:"}).value_or(0) * kKiB;
  if (total == 0) return {"swap", "none"};
  const std::string swappiness = first_line(root / "proc/sys/vm/swappiness");
  const std::string state = fmt::format("{}, with a swappiness of {}", format_bytes(total), swappiness);
  constexpr int kMostHarmless = 10;
  if (std::atoi(swappiness.c_str()) <= kMostHarmless) return {"swap", state};
  return {"swap", state + ", so rarely chosen experts may be swapped out",
          "sudo sysctl vm.swappiness=1   # or use --mlock"};
}

}  // namespace

std::vector<Finding> check_settings(const fs::path& root) {
  return {check_governor(root), check_huge_pages(root), check_balancing(root), check_swap(root)};
}

Finding check_memlock() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return {"memlock", "unlimited"};
  return {
      "memlock", format_bytes(limit.rlim_cur) + ", which matters only for --mlock and RDMA",
      R"(echo "$USER - memlock unlimited" | sudo tee /etc/security/limits.d/numoe.conf   # then log in again)"};
}

Finding check_shared_memory() {
  const std::string line = comm::shared_memory_shortfall();
  return line.empty() ? Finding{"/dev/shm", format_bytes(comm::free_shared_bytes()) + " free"}
                      : Finding::of_shortfall("/dev/shm", line);
}

Finding check_kept_weights() {
  const uint64_t bytes = node::idle_kept_bytes();
  if (bytes == 0) return {"kept weights", "none are idle"};
  return {"kept weights", format_bytes(bytes) + " of memory that no process uses",
          "numoe weights free   # unless a start with --keep-weights is to take them"};
}

Finding check_mpi() {
  const std::string library = comm::library_version();
  if (comm::started_by_mpirun()) return {"MPI", library + ", which started this"};
  const std::string cure =
      "sudo apt install --reinstall openmpi-bin   # or dnf install openmpi; then scripts/build";
  try {
    constexpr double kMostSeconds = 30;
    const ChildResult trial =
        run_mpirun(comm::prepare_mpirun(std::array{comm::HostRanks{"", 2, {"--help"}}}), kMostSeconds);
    if (trial.succeeded) return {"MPI", library + " starts 2 ranks"};
    return {"MPI", fmt::format("{} cannot start 2 ranks:\n{}", library, trial.output), cure};
  } catch (const Error& error) {
    return {"MPI", error.what(), cure};
  }
}

}  // namespace numoe::tools
