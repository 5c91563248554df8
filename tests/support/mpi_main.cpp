#include <gtest/gtest.h>
#include <spdlog/spdlog.h>

#include "tests/support/mpi_world.h"

const numoe::comm::World& numoe::testing::world() {
  static const comm::World kWorld;
  return kWorld;
}

int main(int argc, char** argv) {
  spdlog::set_level(spdlog::level::warn);
  testing::GTEST_FLAG(brief) = numoe::testing::world().rank() != 0;
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
