#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "kernels/half.h"
#include "kernels/instruction_sets.h"
#include "kernels/vector_math.h"
#include "tests/support/guarded_buffer.h"

namespace numoe::kernels {
namespace {

TEST(ScalarMath, ExponentialMatchesLibm) {
  for (int step = -8000; step <= 8800; ++step) {
    const float x = static_cast<float>(step) / 100;
    ASSERT_NEAR(exponential(x) / std::exp(double{x}), 1, 4e-7) << x;
  }
  EXPECT_EQ(exponential(0), 1);
  EXPECT_EQ(exponential(-INFINITY), 0);
  EXPECT_TRUE(std::isnan(exponential(NAN)));
}

TEST(ScalarMath, PowerAndLogarithmMatchLibm) {
  for (const double base : {1e-9, 0.7, 1.0, 4.0, 1e4, 5e6}) {
    EXPECT_NEAR(logarithm(base), std::log(base), 1e-14);
    for (const double exponent : {-1.0, -0.37, 0.0, 2.5})
      EXPECT_NEAR(power(base, exponent) / std::pow(base, exponent), 1, 1e-13);
  }
}

TEST(ScalarMath, RotationMatchesLibmAtFarPositions) {
  for (int step = -2000; step <= 2000; ++step) {
    const double angle = step * step * step * 0.0125;
    ASSERT_NEAR(rotation_by(angle).cos, std::cos(angle), 1e-7) << angle;
    ASSERT_NEAR(rotation_by(angle).sin, std::sin(angle), 1e-7) << angle;
  }
}

TEST(Half, EveryFiniteValueDecodesByTheStandardAndRoundsToEven) {
  const auto decode = [](int bits) {
    return bits < 1024 ? std::ldexp(bits, -24) : std::ldexp(1024 + bits % 1024, bits / 1024 - 25);
  };
  for (uint16_t bits = 0; bits < 0x7C00; ++bits) {
    const auto value = static_cast<float>(decode(bits));
    const auto midpoint = static_cast<float>((decode(bits) + decode(bits + 1)) / 2);
    ASSERT_EQ(to_float(F16{bits}), value);
    ASSERT_EQ(from_float<F16>(-value).bits, bits | 0x8000);
    ASSERT_EQ(from_float<F16>(std::nextafter(midpoint, 0.0F)).bits, bits);
    ASSERT_EQ(from_float<F16>(midpoint).bits, bits + bits % 2);
    ASSERT_EQ(from_float<F16>(std::nextafter(midpoint, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(to_float(from_float<F16>(1e30F)), INFINITY);
  EXPECT_TRUE(std::isnan(to_float(from_float<F16>(NAN))));
  EXPECT_TRUE(std::isnan(to_float(from_float<Bf16>(NAN))));
}

TEST(Elementwise, SwigluMatchesLibmAndThePortableBits) {
  for (const size_t count : {1U, 8U, 21U, 203U}) {
    std::vector<float> previous;
    for (const InstructionSet& set : supported_instruction_sets()) {
      const testing::GuardedBuffer<float> gate(count);
      const testing::GuardedBuffer<float> up(count);
      std::iota(gate.begin(), gate.end(), -100.3F);
      std::ranges::fill(up, -3.0F);
      set.kernels->swiglu(gate, up.data());
      for (size_t i = 0; i < count; ++i) {
        const double x = static_cast<double>(i) - 100.3;
        EXPECT_NEAR(gate[i], -3 * x / (1 + std::exp(-x)), 1e-4) << set.name;
      }
      EXPECT_TRUE(previous.empty() || std::ranges::equal(gate, previous));
      previous.assign(gate.begin(), gate.end());
    }
  }
}

TEST(Elementwise, ScoresBeyondTheVisibleOnesAreIgnored) {
  for (const InstructionSet& set : supported_instruction_sets()) {
    for (size_t visible = 1; visible <= kBlockPositions; ++visible) {
      std::vector<float> scores(kBlockPositions, NAN);
      std::iota(scores.begin(), scores.begin() + static_cast<ptrdiff_t>(visible), -1000.0F);
      const SoftmaxPart part = set.kernels->exponentiate_scores(scores.data(), visible, 0.25F);
      const auto count = static_cast<double>(visible);
      EXPECT_EQ(part.largest, (count - 1001) / 4);
      EXPECT_NEAR(part.sum, (1 - std::exp(-count / 4)) / (1 - std::exp(-0.25)), 1e-5);
      EXPECT_EQ(scores[visible - 1], 1);
      EXPECT_EQ(std::ranges::count(scores, 0.0F), kBlockPositions - visible);
    }
  }
}

}  // namespace
}  // namespace numoe::kernels
