#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace numoe::tools {

struct Finding {
  std::string subject;
  std::string state;
  std::string cure = {};  ///< Empty if all is well.

  /// From a line of the form "cause; cure".
  static Finding of_shortfall(const std::string& subject, const std::string& line) {
    const size_t end_of_cause = line.find("; ");
    return {subject, line.substr(0, end_of_cause), line.substr(end_of_cause + 2)};
  }
};

/// Of the kernel's settings. `root` holds proc and sys.
std::vector<Finding> check_settings(const std::filesystem::path& root);
Finding check_memlock();
Finding check_shared_memory();
Finding check_kept_weights();
Finding check_mpi();

/// What one NUMA node achieved while the others were idle.
struct NodeSpeed {
  unsigned node;
  size_t cores;
  double bytes_per_second;
  double hertz;           ///< With all its cores busy.
  double rated_hertz;     ///< 0 if unknown.
  double lost_share = 0;  ///< Of its cores' time, which other programs took meanwhile.
};

std::vector<Finding> judge_nodes(const std::vector<NodeSpeed>& nodes, double nodes_per_socket);
/// Measures each NUMA node of this host, and judges them.
std::vector<Finding> check_nodes();

}  // namespace numoe::tools
