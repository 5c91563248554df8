#include "comm/emulation.h"

#include <gtest/gtest.h>

namespace numoe::comm {
namespace {

// A byte takes a nanosecond.
constexpr EmulatedLink kTestLink{.latency = 50e-6, .bytes_per_second = 1e9};

TEST(Emulator, AMessageTakesTheLatencyAndItsLength) {
  Adapter here;
  Adapter there;
  EXPECT_EQ(Emulator(kTestLink, there, 1).arrive(2000, Emulator(kTestLink, here, 0).depart(2000, 1000)),
            53'000);
}

TEST(Emulator, TheRanksOfAHostShareItsBandwidthButNotItsLatency) {
  Adapter adapter;
  Emulator first(kTestLink, adapter, 0);
  Emulator second(kTestLink, adapter, 1);
  EXPECT_EQ(first.depart(2000, 0), 50'000);
  EXPECT_EQ(second.depart(2000, 500), 52'000);
  EXPECT_EQ(first.depart(2000, 9000), 59'000);
  EXPECT_EQ(first.arrive(3000, 100), 3100);
  EXPECT_EQ(second.arrive(3000, 100), 6100);
}

TEST(Emulator, JitterIsSpreadEvenly) {
  Adapter adapter;
  Emulator emulator({.latency = 1e-6, .jitter = 4e-6}, adapter, 0);
  std::array<int, 4> quarters{};
  for (int message = 0; message < 4000; ++message)
    ++quarters.at(static_cast<size_t>(std::min<int64_t>(emulator.depart(64, 0), 4999) / 1000 - 1));
  // Four standard deviations.
  for (const int count : quarters) EXPECT_NEAR(count, 1000, 110);
}

}  // namespace
}  // namespace numoe::comm
