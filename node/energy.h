#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace numoe::node {

/// The energy of this host's CPU packages and memory, from the kernel's RAPL counters.
class EnergyMeter {
 public:
  explicit EnergyMeter(const std::filesystem::path& folder = "/sys/class/powercap");

  /// Since it was made. Empty if the counters are absent, or only root may read them. They wrap around within
  /// some minutes under load, so it must be asked that often.
  std::optional<double> joules();

 private:
  struct Zone {
    std::filesystem::path counter;
    uint64_t range;
    uint64_t last;
  };

  std::vector<Zone> zones_;
  uint64_t microjoules_ = 0;
};

}  // namespace numoe::node
