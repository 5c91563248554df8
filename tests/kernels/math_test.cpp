#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <numbers>
#include <numeric>
#include <random>
#include <tuple>

#include "kernels/half.h"
#include "tests/support/guarded_buffer.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/random_floats.h"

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
    const double angle = 0.0125 * step * step * step;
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

double exact(Activation activation, double x) {
  const std::map<Activation, double> results{{Activation::kExp, std::exp(x)},
                                             {Activation::kSigmoid, 1 / (1 + std::exp(-x))},
                                             {Activation::kTanh, std::tanh(x)},
                                             {Activation::kSilu, x / (1 + std::exp(-x))},
                                             {Activation::kSoftplus, std::log1p(std::exp(x))}};
  return results.at(activation);
}

class Activations : public ::testing::TestWithParam<Activation> {};

INSTANTIATE_TEST_SUITE_P(, Activations,
                         ::testing::Values(Activation::kExp, Activation::kSigmoid, Activation::kTanh,
                                           Activation::kSilu, Activation::kSoftplus));

TEST_P(Activations, MatchLibmAndThePortableBits) {
  const auto input = [](size_t i) { return static_cast<float>(i) / 4 - 100.3F; };
  for (const size_t count : {1U, 8U, 21U, 723U}) {
    std::vector<float> previous;
    for (const InstructionSet& set : testing::sets_to_test()) {
      const testing::GuardedBuffer<float> values(count);
      const testing::GuardedBuffer<float> factors(count);
      for (size_t i = 0; i < count; ++i) values[i] = input(i);
      std::ranges::fill(factors, -3.0F);
      set.kernels.activate(GetParam(), values, factors.data());
      for (size_t i = 0; i < count; ++i) {
        const double expected = -3 * exact(GetParam(), input(i));
        EXPECT_NEAR(values[i], expected, 1e-6 * (1 + std::abs(expected))) << set.name << " at " << input(i);
      }
      EXPECT_TRUE(previous.empty() || std::ranges::equal(values, previous));
      previous.assign(values.begin(), values.end());
    }
  }
}

double exact(Glu glu, double g, double u) {
  const double gate = std::min<double>(g, glu.gate_limit);
  const double up = std::clamp<double>(u, -glu.up_limit, glu.up_limit);
  switch (glu.kind) {
    case Glu::Kind::kSwiGlu:
      return gate / (1 + std::exp(-gate)) * up;
    case Glu::Kind::kGeGlu:
      return g / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (g + 0.044715 * g * g * g))) * u;
    case Glu::Kind::kGptOss:
      return gate / (1 + std::exp(-1.702 * gate)) * (up + 1);
    default:
      return glu.gate_limit * std::tanh(g / glu.gate_limit) / (1 + std::exp(-g)) * glu.up_limit *
             std::tanh(u / glu.up_limit);
  }
}

TEST(Glus, MatchLibmAndThePortableBits) {
  constexpr size_t kCount = 723;
  const auto gate = [](size_t i) { return static_cast<float>(i) / 8 - 50.3F; };
  const auto up = [](size_t i) { return static_cast<float>(i * 7 % 61) - 30.2F; };
  for (const Glu glu : {Glu{}, Glu{Glu::Kind::kSwiGlu, 10}, Glu{Glu::Kind::kGeGlu},
                        Glu{Glu::Kind::kGptOss, 7}, Glu{Glu::Kind::kSitu, 4, 25}}) {
    std::vector<float> previous;
    for (const InstructionSet& set : testing::sets_to_test()) {
      const testing::GuardedBuffer<float> gates(kCount);
      const testing::GuardedBuffer<float> ups(kCount);
      for (size_t i = 0; i < kCount; ++i) std::tie(gates[i], ups[i]) = std::pair(gate(i), up(i));
      set.kernels.apply_glu(glu, gates, ups.data());
      // Each factor errs by a millionth of its size, or of 1. SiTU's tanh is magnified by its limit.
      const double least_up = glu.kind == Glu::Kind::kSitu ? glu.up_limit : 1;
      for (size_t i = 0; i < kCount; ++i)
        EXPECT_NEAR(gates[i], exact(glu, gate(i), up(i)),
                    1e-6 * (1 + std::abs(gate(i))) * (least_up + std::abs(up(i))))
            << set.name << " at " << i;
      EXPECT_TRUE(previous.empty() || std::ranges::equal(gates, previous));
      previous.assign(gates.begin(), gates.end());

      gates[0] = ups[1] = NAN;
      set.kernels.apply_glu(glu, gates, ups.data());
      EXPECT_TRUE(std::isnan(gates[0]) && std::isnan(gates[1])) << "a clamp must not hide a fault";
    }
  }
}

TEST(Elementwise, ScoresOutsideTheVisibleOnesAreIgnored) {
  for (const InstructionSet& set : testing::sets_to_test()) {
    for (size_t end = 1; end <= kBlockPositions; ++end) {
      for (const Range visible : {Range{0, end}, Range{end / 2, end}}) {
        std::vector<float> scores(kBlockPositions, NAN);
        std::iota(&scores[visible.begin], scores.data() + end, -1000.0F);
        const SoftmaxPart part = set.kernels.exponentiate_scores(scores.data(), visible, 0.25F);
        const auto count = static_cast<double>(visible.size());
        EXPECT_EQ(part.largest, (count - 1001) / 4);
        EXPECT_NEAR(part.sum, (1 - std::exp(-count / 4)) / (1 - std::exp(-0.25)), 1e-5);
        EXPECT_EQ(scores[end - 1], 1);
        EXPECT_EQ(std::ranges::count(scores, 0.0F), kBlockPositions - visible.size());
      }
    }
  }
}

TEST(ChooseLargest, AgreesWithAStableSort) {
  std::mt19937 random;
  for (int round = 0; round < 500; ++round) {
    // Few different values in the early rounds, so that there are ties.
    std::vector<float> scores(1 + random() % 300);
    for (float& score : scores)
      score = static_cast<float>(std::uniform_int_distribution(-round, round)(random)) / 7;
    if (round % 2 == 0) scores.back() = -INFINITY;
    std::vector<uint32_t> expected(scores.size());
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::stable_sort(expected, std::greater(), [&](uint32_t index) { return scores[index]; });
    expected.resize(1 + random() % scores.size());
    std::ranges::sort(expected);

    for (const InstructionSet& set : testing::sets_to_test()) {
      const testing::GuardedBuffer<uint32_t> chosen(expected.size());
      std::vector<float> spent = scores;
      set.kernels.rows.choose_largest(spent, chosen);
      ASSERT_TRUE(std::ranges::equal(chosen, expected)) << set.name << ", " << round;
    }
  }
}

TEST(Elementwise, SoftmaxAndRowKernelsGiveThePortableBits) {
  constexpr size_t kWidth = 150;
  const testing::Floats first = testing::random_floats(kWidth, 9);
  const testing::Floats second(first.rbegin(), first.rend());
  const std::vector<Rotation> rotations(37, rotation_by(0.7));
  const auto results_of = [&](const KernelSet& set) {
    testing::Floats row = first;
    const SoftmaxPart part = set.exponentiate_scores(row.data(), {0, kBlockPositions}, 0.3F);
    set.rows.add_scaled(row, second.data(), part.sum);
    set.rows.add_rectified(row, first.data(), part.largest);
    set.rows.add_product(row, first.data(), second.data());
    set.rows.blend(row, 0.7F, first.data(), 0.9F);
    set.rows.rms_norm(row, second, 1e-6F, row.data());
    for (const RopePairing pairing : {RopePairing::kAdjacent, RopePairing::kHalfSplit})
      set.rows.rotate_pairs(row.data(), rotations, pairing);
    return row;
  };
  for (const InstructionSet& set : testing::sets_to_test())
    EXPECT_EQ(results_of(set.kernels), results_of(supported_instruction_sets().back().kernels)) << set.name;
}

}  // namespace
}  // namespace numoe::kernels
