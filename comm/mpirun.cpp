#include "comm/mpirun.h"

#include <mpi.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"

namespace numoe::comm {
namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

// Arguments go through the environment because mpirun reads ":" and "--mca" even among a program's own.
std::string argument_variable(size_t index) { return fmt::format("NUMOE_ARGUMENT_{}", index); }

void set_default(const char* variable, const char* value) { setenv(variable, value, /*replace=*/0); }

}  // namespace

bool started_by_mpirun() { return is_set("OMPI_COMM_WORLD_SIZE"); }

bool bound_by_mpirun_default() {
  return is_set("OMPI_MCA_orte_bound_at_launch") && !is_set("OMPI_MCA_hwloc_base_binding_policy") &&
         !is_set("OMPI_MCA_hwloc_base_cpu_set") && !is_set("OMPI_MCA_hwloc_base_cpu_list") &&
         !is_set("OMPI_MCA_orte_rankfile");
}

void relaunch(const LocalLaunch& launch) {
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    setenv(argument_variable(i).c_str(), launch.arguments[i].c_str(), /*replace=*/1);
  }
  unsetenv(argument_variable(launch.arguments.size()).c_str());
  // Shared memory is all that one host needs. It starts faster, and the ranks open no port.
  set_default("OMPI_MCA_pml", "ob1");
  set_default("OMPI_MCA_btl", OMPI_MAJOR_VERSION < 5 ? "self,vader" : "self,sm");
  if constexpr (OMPI_MAJOR_VERSION < 5) {
    set_default("OMPI_MCA_plm", "isolated");                          // Else it fails on a host without ssh.
    set_default("OMPI_MCA_btl_vader_single_copy_mechanism", "none");  // Else it complains in a container.
  }

  std::vector<std::string> words{NUMOE_MPIRUN,      "--quiet",   "--allow-run-as-root",
                                 "--oversubscribe", "--bind-to", "none"};
  words.insert(words.end(), {"--stdin", launch.forward_input ? "0" : "none", "-np",
                             std::to_string(launch.ranks), std::filesystem::read_symlink("/proc/self/exe")});
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  execv(argv[0], argv.data());
  const std::string reason = errno_text();
  throw Error("cannot start '{}': {}; install Open MPI, or use --ranks 1", words[0], reason);
}

std::vector<std::string> program_arguments(int argc, const char* const* argv) {
  if (argc > 1 || !started_by_mpirun()) return {argv + 1, argv + argc};
  std::vector<std::string> arguments;
  while (const char* argument = std::getenv(argument_variable(arguments.size()).c_str()))
    arguments.emplace_back(argument);
  return arguments;
}

}  // namespace numoe::comm
