#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "engine/gguf/tensor_type.h"
#include "kernels/formats/weight_format.h"
#include "kernels/half.h"
#include "kernels/instruction_sets.h"
#include "tests/support/guarded_buffer.h"
#include "tests/support/random_floats.h"

namespace numoe::kernels {
namespace {

using testing::Floats;
using testing::GuardedBuffer;
using testing::random_floats;

class PackedMatrix {
 public:
  PackedMatrix(const WeightFormat& format, size_t rows, size_t depth)
      : format_(format),
        rows_(rows),
        depth_(depth),
        panels_(ceil_div(rows, kPanelRows) * format.panel_bytes(depth)) {}

  void set_stored_row(size_t row, const void* stored) {
    format_.pack_row(static_cast<const std::byte*>(stored), depth_, panel(row), row % kPanelRows);
  }

  void fill_at_random() {
    const Floats values = random_floats(rows_ * depth_, 2);
    std::vector<std::byte> stored(gguf::tensor_type(format_.name).row_bytes(depth_));
    for (size_t row = 0; row < rows_; ++row) {
      format_.quantize_row({&values[row * depth_], depth_}, stored.data());
      set_stored_row(row, stored.data());
    }
  }

  [[nodiscard]] Floats row(size_t index) const {
    Floats values(depth_);
    format_.unpack_row(panel(index), index % kPanelRows, values);
    return values;
  }

  [[nodiscard]] Floats times(std::span<const float> inputs, const KernelSet& kernels) const {
    const MatmulKernel& kernel = kernels.matmul(format_.layout);
    const Encoder* encoder = kernel.encoder;
    const size_t count = inputs.size() / depth_;
    const size_t stride =
        encoder != nullptr ? depth_ / encoder->block_values * encoder->block_bytes : depth_ * sizeof(float);
    const GuardedBuffer<std::byte> encoded(count * stride);
    if (encoder != nullptr) {
      encoder->encode(inputs, encoded.data());
    } else {
      std::memcpy(encoded.data(), inputs.data(), inputs.size_bytes());
    }
    std::vector<const std::byte*> pointers;
    for (size_t input = 0; input < count; ++input) pointers.push_back(&encoded[input * stride]);
    const GuardedBuffer<float> out(count * rows_);
    std::ranges::fill(out, NAN);
    kernel.multiply(
        {panels_.data(), format_.panel_bytes(depth_), rows_, depth_, pointers, out.data(), rows_});
    return {out.begin(), out.end()};
  }

 private:
  [[nodiscard]] std::byte* panel(size_t row) const {
    return &panels_[row / kPanelRows * format_.panel_bytes(depth_)];
  }

  const WeightFormat& format_;
  size_t rows_;
  size_t depth_;
  GuardedBuffer<std::byte> panels_;
};

const KernelSet& portable_kernels() { return *supported_instruction_sets().back().kernels; }

class Matmuls : public ::testing::TestWithParam<const WeightFormat*> {};

INSTANTIATE_TEST_SUITE_P(, Matmuls, ::testing::ValuesIn(kWeightFormats),
                         [](const auto& test) { return std::string(test.param->name); });

TEST_P(Matmuls, PortableKernelMatchesDoubleArithmetic) {
  constexpr size_t kRows = 19;
  constexpr size_t kDepth = 96;
  constexpr float kLargestInput = 1e5;
  PackedMatrix matrix(*GetParam(), kRows, kDepth);
  matrix.fill_at_random();
  const Floats input = random_floats(kDepth, kLargestInput);
  const Floats out = matrix.times(input, portable_kernels());

  // Rounding moves an input by at most half a step; each addition errs by at most 2^-24 of the sum so far.
  const double input_error = GetParam()->layout == Layout::kQ8 ? kLargestInput / 127 / 2 : 0;
  for (size_t row = 0; row < kRows; ++row) {
    const Floats weights = matrix.row(row);
    double exact = 0;
    double bound = 0;
    for (size_t i = 0; i < kDepth; ++i) {
      exact += double{weights[i]} * input[i];
      bound += std::abs(weights[i]) * (input_error + std::abs(input[i]) * kDepth * 0x1p-24);
    }
    EXPECT_NEAR(out[row], exact, bound);
  }
}

TEST_P(Matmuls, EverySetGivesThePortableBitsOnRaggedSizes) {
  for (const size_t rows : {1U, 7U, 16U, 25U, 32U, 49U, 90U, 150U}) {
    for (const size_t depth : {32U, 544U, 1056U}) {
      PackedMatrix matrix(*GetParam(), rows, depth);
      matrix.fill_at_random();
      const Floats inputs = random_floats(14 * depth, 1e5);
      const Floats expected = matrix.times(inputs, portable_kernels());
      for (const InstructionSet& set : supported_instruction_sets()) {
        for (size_t count = 1; count <= 14; ++count) {
          ASSERT_EQ(matrix.times(std::span(inputs).first(count * depth), *set.kernels),
                    Floats(&expected[0], expected.data() + count * rows))
              << set.name << ", " << rows << " rows of " << depth << ", " << count << " inputs";
        }
      }
    }
  }
}

TEST_P(Matmuls, ANonFiniteInputShowsInItsOwnOutputsOnly) {
  PackedMatrix matrix(*GetParam(), 1, 64);
  matrix.fill_at_random();
  for (const InstructionSet& set : supported_instruction_sets()) {
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
      for (const size_t count : {2U, 9U}) {
        Floats inputs = random_floats(count * 64, 1);
        inputs[37] = bad;
        const Floats out = matrix.times(inputs, *set.kernels);
        EXPECT_FALSE(std::isfinite(out[0])) << set.name;
        EXPECT_TRUE(std::isfinite(out[1])) << set.name;
      }
    }
  }
}

TEST(Q8, ExtremeCodesDoNotSaturate) {
  for (const int code : {-128, 127}) {
    struct {
      F16 scale = from_float<F16>(0.5F);
      std::array<int8_t, 32> codes{};
    } block;
    block.codes.fill(static_cast<int8_t>(code));
    PackedMatrix matrix(kQ8Format, 1, 32);
    matrix.set_stored_row(0, &block);
    EXPECT_EQ(matrix.row(0), Floats(32, 0.5F * static_cast<float>(code)));
    for (const InstructionSet& set : supported_instruction_sets()) {
      for (const float input : {-127.0F, 0.0F, 127.0F}) {
        for (const size_t count : {1U, 9U}) {
          EXPECT_EQ(matrix.times(Floats(count * 32, input), *set.kernels),
                    Floats(count, 16 * static_cast<float>(code) * input));
        }
      }
    }
  }
}

}  // namespace
}  // namespace numoe::kernels
