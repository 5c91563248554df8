#pragma once

#include <gtest/gtest.h>

#include <filesystem>

#include "backend/accelerator.h"
#include "base/error.h"

namespace numoe::testing {

template <typename Element>
std::span<Element> copy_to(backend::DeviceMemory& memory, std::span<const Element> values) {
  const std::span<Element> copy = memory.allocate<Element>(values.size());
  memory.copy({std::as_writable_bytes(copy).data(), std::as_bytes(values).data(), values.size_bytes()});
  return copy;
}

inline void copy_from(const backend::DeviceMemory& memory, const float* values, std::span<float> to) {
  memory.copy(
      {std::as_writable_bytes(to).data(), reinterpret_cast<const std::byte*>(values), to.size_bytes()});
}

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
