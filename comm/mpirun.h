#pragma once

// What we know of Open MPI's launcher and of the environment that it gives a rank.

#include <cstddef>
#include <string>
#include <vector>

namespace numoe::comm {

bool started_by_mpirun();

/// True if mpirun bound this rank though nobody asked it to. That binding can be as narrow as one core.
bool bound_by_mpirun_default();

struct LocalLaunch {
  size_t ranks;
  std::vector<std::string> arguments;  ///< Without the program's name.
  bool forward_input;                  ///< Else standard input is left for whoever runs next.
};

/// Replaces this process by an mpirun that starts this program several times on this host.
[[noreturn]] void relaunch(const LocalLaunch& launch);

/// The program's arguments without its name, which after `relaunch` are not in `argv`.
std::vector<std::string> program_arguments(int argc, const char* const* argv);

}  // namespace numoe::comm
