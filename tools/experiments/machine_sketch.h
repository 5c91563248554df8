#pragma once

#include <string>

#include "backend/accelerator.h"
#include "engine/protocol/control.pb.h"
#include "node/topology.h"

namespace numoe::tools {

/// A host that someone thinks of buying, from a description such as
/// "cpu=zen4,sockets=2,cores=32,memory=768G".
struct MachineSketch {
  /// Throws an Error for a bad one.
  static MachineSketch parse(const std::string& text);

  [[nodiscard]] node::Topology topology() const;
  [[nodiscard]] control::Speeds speeds_of(const control::Resources& rank) const;

  std::string cpu;
  size_t sockets = 1;
  size_t cores = 0;  ///< Of each socket.
  uint64_t memory_bytes = 0;
  // For each second.
  double socket_bytes = 0;
  double core_bytes = 0;
  double core_multiply_adds = 0;
};

/// Throws an Error unless it is one of `card_names`.
backend::Card card_named(const std::string& name);
std::string card_names();

}  // namespace numoe::tools
