#pragma once

#include <gtest/gtest.h>

#include "base/error.h"
#include "gpu/device.h"

namespace numoe::testing {

/// Skipped where there is no GPU, real or emulated.
template <typename Parameter>
class GpuTest : public ::testing::TestWithParam<Parameter> {
 protected:
  void SetUp() override {
    try {
      gpu::find_card();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

}  // namespace numoe::testing
