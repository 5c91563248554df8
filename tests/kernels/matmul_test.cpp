#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "kernels/half.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/packed_matrix.h"
#include "tests/support/random_floats.h"

namespace numoe::kernels {
namespace {

using testing::Floats;
using testing::PackedMatrix;
using testing::random_floats;
using testing::sets_to_test;
using Bytes = std::vector<std::byte>;

constexpr float kLargestInput = 1e5;

class Matmuls : public ::testing::TestWithParam<size_t> {
 protected:
  const WeightFormat& format = weight_formats()[GetParam()];

  [[nodiscard]] PackedMatrix random_matrix(size_t rows, size_t depth) const {
    return PackedMatrix::random(format, rows, depth);
  }

  /// The one kernel that rounds inputs to BF16 agrees with the others only as far as `expect_accurate`
  /// allows.
  [[nodiscard]] bool has_portable_bits(const InstructionSet& set) const {
    return &format != &kBf16Format || !set.name.ends_with("bf16");
  }

  void expect_accurate(const PackedMatrix& matrix, std::span<const float> input, std::span<const float> out,
                       double input_error) const {
    for (size_t row = 0; row < out.size(); ++row) {
      const Floats weights = matrix.row(row);
      double exact = 0;
      double bound = 0;
      for (size_t i = 0; i < input.size(); ++i) {
        exact += double{weights[i]} * input[i];
        // Each addition errs by at most 2^-24 of the sum so far.
        bound += std::abs(weights[i]) *
                 (input_error + std::abs(input[i]) * static_cast<double>(input.size()) * 0x1p-24);
      }
      ASSERT_NEAR(out[row], exact, bound) << "row " << row;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, Matmuls, ::testing::Range(size_t{0}, weight_formats().size()),
                         [](const auto& test) { return std::string(weight_formats()[test.param].name); });

TEST_P(Matmuls, MatchDoubleArithmetic) {
  constexpr size_t kDepth = 512;
  const PackedMatrix matrix = random_matrix(19, kDepth);
  const Floats input = random_floats(kDepth, kLargestInput);
  // Every rounding keeps these as they are, which leaves no room for a fault to hide in.
  Floats whole = random_floats(kDepth, 127);
  for (size_t i = 0; i < kDepth; ++i) whole[i] = i % 16 == 5 ? 127 : std::round(whole[i]);
  for (const InstructionSet& set : sets_to_test()) {
    SCOPED_TRACE(set.name);
    const bool rounds = format.block_values > 1 || !has_portable_bits(set);
    expect_accurate(matrix, input, matrix.times(input, set.kernels), rounds ? kLargestInput / 127 / 2 : 0);
    expect_accurate(matrix, whole, matrix.times(whole, set.kernels), 0);
  }
}

TEST_P(Matmuls, GiveThePortableBitsOnRaggedSizes) {
  constexpr size_t kMostInputs = 14;
  const size_t block = format.block_values;
  // Few rows with more depth than a kernel widens at once; more rows than it reads side by side.
  for (const auto& [rows, depth] :
       {std::pair{size_t{1}, block}, {25U, round_up(1025, block)}, {105U, round_up(33, block)}}) {
    const PackedMatrix matrix = random_matrix(rows, depth);
    const Floats inputs = random_floats(kMostInputs * depth, kLargestInput);
    const Floats portable = matrix.times(inputs, sets_to_test().front().kernels);
    for (const InstructionSet& set : sets_to_test()) {
      const Floats expected = has_portable_bits(set) ? portable : matrix.times(inputs, set.kernels);
      for (const size_t count : {1U, 2U, 3U, 4U, 5U, 7U, 8U, 12U, 14U}) {
        ASSERT_EQ(matrix.times(std::span(inputs).first(count * depth), set.kernels),
                  Floats(expected.data(), expected.data() + count * rows))
            << set.name << ", " << rows << " rows of " << depth << ", " << count << " inputs";
      }
    }
  }
}

TEST_P(Matmuls, GiveThePortableBitsForMoreInputsThanAmxTakesAtOnce) {
  if (format.layout == nullptr) return;
  const size_t depth = round_up(96, format.block_values);
  const PackedMatrix matrix = random_matrix(3, depth);
  const Floats inputs = random_floats(147 * depth, kLargestInput);
  const Floats expected = matrix.times(inputs, sets_to_test().front().kernels);
  for (const InstructionSet& set : sets_to_test()) {
    if (!set.name.ends_with("amx")) continue;
    EXPECT_EQ(matrix.times(inputs, set.kernels), expected) << set.name;
  }
}

TEST_P(Matmuls, GiveTheSameBitsIfAnyOtherSetRoundsTheInputs) {
  if (format.layout == nullptr) return;
  const PackedMatrix matrix = random_matrix(19, 512);
  Floats inputs = random_floats(size_t{6} * 512, kLargestInput);
  const Floats expected = matrix.times(inputs, sets_to_test().front().kernels);
  for (const InstructionSet& set : sets_to_test()) {
    for (const InstructionSet& sender : {sets_to_test().front(), set})
      EXPECT_EQ(matrix.times(inputs, set.kernels, &sender.kernels), expected)
          << sender.name << " to " << set.name;
  }
  inputs[37] = NAN;
  for (const InstructionSet& set : sets_to_test())
    EXPECT_TRUE(std::isnan(matrix.times(inputs, set.kernels, &set.kernels)[0])) << set.name;
}

TEST_P(Matmuls, ShowANonFiniteInputInItsOwnOutputsOnly) {
  const PackedMatrix matrix = random_matrix(1, 256);
  for (const InstructionSet& set : sets_to_test()) {
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
      for (const size_t count : {2U, 5U, 12U}) {
        Floats inputs = random_floats(count * 256, 1);
        inputs[37] = bad;
        const Floats out = matrix.times(inputs, set.kernels);
        EXPECT_FALSE(std::isfinite(out[0])) << set.name;
        EXPECT_TRUE(std::isfinite(out[1])) << set.name;
      }
    }
  }
}

// Rows of one repeated byte have the largest and smallest codes and multipliers all at once.
TEST_P(Matmuls, DoNotSaturateOnExtremeWeightsAndInputs) {
  constexpr size_t kDepth = 256;
  const Floats extremes{-60000, 60000};
  Bytes stored;
  for (const int byte : {0x00, 0xFF, 0x7F, 0x80, 0x77, 0x88, 0x0F, 0xF0, 0x55, 0xAA}) {
    stored.resize(stored.size() + format.row_bytes(kDepth), static_cast<std::byte>(byte));
    std::byte* row = &*(stored.end() - static_cast<ptrdiff_t>(format.row_bytes(kDepth)));
    if (format.set_scales == nullptr) {
      format.quantize_row(Floats(kDepth, extremes[static_cast<size_t>(byte) % 2]), row);
    } else {
      format.set_scales(row, kDepth, 1);
    }
  }
  const PackedMatrix matrix(format, kDepth, stored);
  for (const InstructionSet& set : sets_to_test()) {
    for (const float input : {-127 * 1024.0F, 0.0F, 127 * 1024.0F}) {
      for (const size_t count : {1U, 5U, 12U}) {
        SCOPED_TRACE(set.name);
        const Floats out = matrix.times(Floats(count * kDepth, input), set.kernels);
        expect_accurate(matrix, Floats(kDepth, input), std::span(out).last(out.size() / count), 0);
      }
    }
  }
}

TEST_P(Matmuls, TakeLittleMoreMemoryThanTheFile) {
  constexpr size_t kDepth = 1536;
  const double ratio = static_cast<double>(format.panel_bytes(kDepth)) /
                       static_cast<double>(kPanelRows * format.row_bytes(kDepth));
  EXPECT_LE(ratio, format.name == "Q2_0" ? 1.12 : 1.08);
}

}  // namespace
}  // namespace numoe::kernels
