#include "node/energy.h"

#include <fstream>

namespace numoe::node {

EnergyMeter::EnergyMeter(const std::filesystem::path& folder) {
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    std::string name;
    Zone zone{entry.path() / "energy_uj", 0, 0};
    std::ifstream(entry.path() / "name") >> name;
    // The other zones are parts of these, or the same ones by another interface.
    const bool counts = entry.path().filename().string().starts_with("intel-rapl:") &&
                        (name.starts_with("package") || name == "dram");
    if (counts && std::ifstream(entry.path() / "max_energy_range_uj") >> zone.range &&
        std::ifstream(zone.counter) >> zone.last)
      zones_.push_back(zone);
  }
}

std::optional<double> EnergyMeter::joules() {
  for (Zone& zone : zones_) {
    uint64_t now = zone.last;
    std::ifstream(zone.counter) >> now;
    microjoules_ += now - zone.last + (now < zone.last ? zone.range : 0);
    zone.last = now;
  }
  return zones_.empty() ? std::nullopt : std::optional(static_cast<double>(microjoules_) / 1e6);
}

}  // namespace numoe::node
