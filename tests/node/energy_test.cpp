#include "node/energy.h"

#include <gtest/gtest.h>

#include "tests/support/temporary_folder.h"

namespace numoe::node {
namespace {

TEST(EnergyMeter, AddsPackagesAndMemoryAcrossAWrap) {
  const testing::TemporaryFolder folder;
  const auto set = [&](const std::string& zone, const std::string& name, int microjoules) {
    folder.write(zone + "/name", name + '\n');
    folder.write(zone + "/max_energy_range_uj", "10000000\n");
    folder.write(zone + "/energy_uj", std::to_string(microjoules) + '\n');
  };
  EXPECT_EQ(EnergyMeter(folder / "").joules(), std::nullopt);
  const auto set_all = [&](int package, int others) {
    set("intel-rapl:0", "package-0", package);
    set("intel-rapl:0:1", "dram", others);
    set("intel-rapl:0:0", "core", others);
    set("intel-rapl-mmio:0", "package-0", others);
  };
  set_all(9'000'000, 0);
  EnergyMeter meter(folder / "");
  set_all(1'000'000, 500'000);
  EXPECT_EQ(meter.joules(), 2.5);
}

}  // namespace
}  // namespace numoe::node
