#pragma once

#include <gtest/gtest.h>

#include <filesystem>

#include "backend/accelerator.h"
#include "base/error.h"

namespace numoe::testing {

/// Skipped where there is no GPU, real or emulated. It fails if there is one that cannot be used.
template <typename Parameter>
class GpuTest : public ::testing::TestWithParam<Parameter> {
 protected:
  void SetUp() override {
    try {
      backend::find_card(0);
    } catch (const Error& error) {
      ASSERT_FALSE(std::filesystem::exists("/dev/nvidiactl")) << error.what();
      GTEST_SKIP() << error.what();
    }
  }
};

}  // namespace numoe::testing
