#pragma once

#include <sys/mman.h>
#include <sys/types.h>

#include <string>
#include <vector>

#include "base/file.h"

namespace numoe::launch {

/// A nameless file in memory, which lasts as long as the process.
struct MemoryFile {
  int descriptor = memfd_create("numoe", MFD_CLOEXEC);

  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor); }
  [[nodiscard]] std::string text() const { return File(path(), File::Mode::kRead).read_to_end(SIZE_MAX); }
};

/// Starts a program that ends with this process.
pid_t start_child(std::vector<std::string> command, int output, int errors, bool in_own_group = false);
/// The same for an mpirun, which writes only to `output`.
pid_t start_mpirun(std::vector<std::string> command, const MemoryFile& output, bool in_own_group = false);

struct Outcome {
  bool succeeded;
  bool timed_out;
  std::string output;
};

/// Runs one to its end, which it is brought to after some seconds.
Outcome run_mpirun(std::vector<std::string> command, double most_seconds);

}  // namespace numoe::launch
