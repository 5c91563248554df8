#include "backend/accelerator.h"
#include "kernels/portable/portable.h"
#include "tests/support/gpu_test.h"
#include "tests/support/packed_matrix.h"

namespace numoe::testing {
namespace {

class GpuProducts : public GpuTest<size_t> {
 protected:
  const kernels::WeightFormat& format = kernels::weight_formats()[GetParam()];

  /// The GPU's result has a spare row and column, which must stay as they were.
  void expect_portable_bits(size_t rows, size_t depth, size_t tokens, float largest_input) const {
    const PackedMatrix matrix = PackedMatrix::random(format, rows, depth);
    const Floats inputs = random_floats(tokens * depth, largest_input);
    const Floats products = matrix.times(inputs, kernels::portable::kernels());
    Floats out((tokens + 1) * (rows + 1), 7);
    Floats expected = out;
    for (size_t i = 0; i < products.size(); ++i) expected[i + i / rows] = products[i];

    const auto device = backend::open_gpu(0, {4 * kMiB, tokens, 1, inputs.size() * sizeof(float)});
    backend::DeviceMemory memory(device.get());
    const std::span<float> result = copy_to(memory, std::span<const float>(out));
    const backend::Matrix weights{&format, copy_to(memory, matrix.panels()).data(), depth, {0, rows}, {}};
    device->multiply({{&weights,
                       {copy_to(memory, std::span(inputs)).data(), tokens, depth, depth},
                       {result.data(), tokens, rows, rows + 1}}});
    device->wait();
    copy_from(memory, result.data(), out);
    EXPECT_EQ(out, expected) << rows << " rows, depth " << depth << ", " << tokens << " tokens";
  }

  /// As ragged as the type allows.
  [[nodiscard]] size_t depth_above(size_t least) const { return round_up(least + 1, format.block_values); }
};

INSTANTIATE_TEST_SUITE_P(, GpuProducts, ::testing::Range<size_t>(0, kernels::weight_formats().size()),
                         [](const auto& tested) {
                           return std::string(kernels::weight_formats()[tested.param].name);
                         });

TEST_P(GpuProducts, OfFewTokensHaveThePortableBits) {
  expect_portable_bits(1, depth_above(0), 1, 1);
  expect_portable_bits(37, depth_above(600), 3, 1e5);
  expect_portable_bits(17, depth_above(8200), 1, 1);
}

TEST_P(GpuProducts, OfManyTokensHaveThePortableBits) {
  expect_portable_bits(3, depth_above(2100), 5, 1e5);
  expect_portable_bits(83, depth_above(288), 77, 1);
  if (format.layout == nullptr) expect_portable_bits(1500, 35, 300, 1);
}

}  // namespace
}  // namespace numoe::testing
