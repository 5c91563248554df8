#include "comm/mpirun.h"

#include <fmt/format.h>
#include <mpi.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "base/environment.h"
#include "base/text.h"

namespace numoe::comm {
namespace {

constexpr const char* kSizeVariable = "OMPI_COMM_WORLD_SIZE";

void set_default(const char* variable, const char* value) { setenv(variable, value, /*replace=*/0); }

std::vector<std::string> read_process_list(pid_t process, const char* name, char separator) {
  std::ifstream file(std::filesystem::path("/proc") / std::to_string(process) / name);
  std::vector<std::string> entries;
  for (std::string entry; std::getline(file, entry, separator);) entries.push_back(entry);
  return entries;
}

bool is_in_a_rank(pid_t process) {
  return std::ranges::any_of(read_process_list(process, "environ", '\0'),
                             [](const std::string& entry) { return entry.starts_with(kSizeVariable); });
}

pid_t parent_of(pid_t process) {
  constexpr std::string_view kLabel = "PPid:";
  for (const std::string& line : read_process_list(process, "status", '\n')) {
    if (line.starts_with(kLabel)) return std::stoi(line.substr(kLabel.size()));
  }
  return 0;
}

/// Open MPI 4 hands its options on to the ranks as variables; with 5 they show only on its command line.
bool binding_was_asked_for(pid_t launcher) {
  std::string settings;
  for (const std::string& word : read_process_list(launcher, "cmdline", '\0')) {
    if (word == program_invocation_name) break;
    settings += word + ' ';
  }
  for (const std::string& entry : read_process_list(getpid(), "environ", '\0')) {
    if (entry.starts_with("OMPI_MCA_") || entry.starts_with("PRTE_MCA_")) settings += entry + ' ';
  }
  settings = replace_all(ascii_lowercase(settings), "-", "_");
  return std::ranges::any_of(
      std::array{"_bind_to", "binding_policy", "cpu_set", "cpu_list", "rankfile", ":pe=", "pe_list"},
      [&](const char* sign) { return settings.find(sign) != std::string::npos; });
}

}  // namespace

bool started_by_mpirun() { return std::getenv(kSizeVariable) != nullptr; }

// Wrappers such as `time` or `perf` may stand between it and us.
pid_t find_launcher() {
  pid_t process = getppid();
  while (is_in_a_rank(process)) process = parent_of(process);
  return process;
}

void end_launcher_soon(pid_t launcher) {
  if (launcher <= 1 || find_launcher() != launcher) return;
  // This rank will not live to do it. A launcher removes the ranks' shared memory as they end.
  std::string script = fmt::format(
      "for i in $(seq 25); do kill -0 {0} || exit; sleep 0.1; done; kill -9 $(cat /proc/{0}/task/*/children) "
      "{0}",
      launcher);
  std::string shell = "/bin/sh";
  std::string option = "-c";
  const std::array<char*, 4> arguments{shell.data(), option.data(), script.data(), nullptr};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addclosefrom_np(&files, 0);
  posix_spawnattr_t settings;
  posix_spawnattr_init(&settings);
  posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETSID);
  posix_spawn(nullptr, shell.c_str(), &files, &settings, arguments.data(), environ);
}

bool mpirun_holds_unfinished_lines() { return OMPI_MAJOR_VERSION >= 5 && started_by_mpirun(); }

pid_t process_with_permitted_cpus() {
  const bool may_be_bound =
      OMPI_MAJOR_VERSION >= 5 || !environment_or("OMPI_MCA_orte_bound_at_launch", "").empty();
  if (!started_by_mpirun() || !may_be_bound) return getpid();
  const pid_t launcher = find_launcher();
  return launcher == 0 || binding_was_asked_for(launcher) ? getpid() : launcher;
}

std::vector<std::string> prepare_local_mpirun(size_t ranks) {
  // Shared memory is all that one host needs. It starts faster, and the ranks open no port.
  set_default("OMPI_MCA_pml", "ob1");
  set_default("OMPI_MCA_btl", OMPI_MAJOR_VERSION < 5 ? "self,vader" : "self,sm");
  if constexpr (OMPI_MAJOR_VERSION < 5) {
    set_default("OMPI_MCA_plm", "isolated");                 // Else it fails on a host without ssh.
    set_default("OMPI_MCA_odls_base_sigkill_timeout", "0");  // Else ranks outlast Ctrl-C by a second.
  }
  return {NUMOE_MPIRUN,
          "--allow-run-as-root",
          "--oversubscribe",
          "--bind-to",
          "none",
          "--stdin",
          "none",
          "-np",
          std::to_string(ranks),
          std::filesystem::read_symlink("/proc/self/exe")};
}

}  // namespace numoe::comm
