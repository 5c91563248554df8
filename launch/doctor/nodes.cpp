#include <fmt/format.h>

#include <algorithm>

#include "launch/doctor/findings.h"

namespace numoe::launch {
namespace {

/// Far less than any healthy server since Haswell reads, with one core and with a whole socket.
constexpr double kLeastCoreBytes = 4e9;
constexpr double kLeastSocketBytes = 35e9;
constexpr double kLeastShareOfBest = 0.75;
constexpr double kLeastShareOfRatedClock = 0.85;
constexpr double kLeastHertz = 1.6e9;

constexpr const char* kProfileCure =
    "in the BIOS, choose the performance profile (Lenovo: Operating Mode, Maximum Performance)";

Finding judge_node(const NodeSpeed& own, const std::vector<NodeSpeed>& all, double nodes_per_socket) {
  Finding finding{fmt::format("node {}", own.node),
                  fmt::format("{} cores read {:.1f} GB/s, and run at {:.1f} GHz", own.cores,
                              own.bytes_per_second / 1e9, own.hertz / 1e9)};
  const auto is_much_faster = [&](const NodeSpeed& other) {
    return other.cores <= own.cores && other.bytes_per_second * kLeastShareOfBest > own.bytes_per_second;
  };
  if (own.hertz < (own.rated_hertz != 0 ? kLeastShareOfRatedClock * own.rated_hertz : kLeastHertz)) {
    finding.state += ", which is a low clock";
    finding.cure = fmt::format("{}, lift any power cap, and check the cooling", kProfileCure);
  } else if (std::ranges::any_of(all, is_much_faster)) {
    finding.state += ", which is less than other nodes read";
    finding.cure = "sudo dmidecode -t memory   # every channel needs a module, as on the other sockets";
  } else if (own.bytes_per_second < std::min(kLeastCoreBytes * static_cast<double>(own.cores),
                                             kLeastSocketBytes / nodes_per_socket)) {
    finding.state += ", which is little bandwidth";
    finding.cure =
        fmt::format("{}, and independent memory mode instead of lockstep or mirroring", kProfileCure);
  }
  return finding;
}

}  // namespace

std::vector<Finding> judge_nodes(const std::vector<NodeSpeed>& nodes, double nodes_per_socket) {
  std::vector<Finding> findings;
  if (nodes_per_socket < 1) {
    findings.push_back(
        {"NUMA", "sockets share a node, so many of their reads are remote",
         "in the BIOS, turn node interleaving off (Lenovo: Socket Interleave, NUMA), and give each "
         "socket memory"});
  }
  for (const NodeSpeed& node : nodes) findings.push_back(judge_node(node, nodes, nodes_per_socket));
  return findings;
}

}  // namespace numoe::launch
