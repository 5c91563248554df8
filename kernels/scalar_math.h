#pragma once

// libm's results vary with its version and with the CPU. These functions use only IEEE arithmetic, so
// that ranks on different hosts compute the same bits.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace numoe::kernels {

/// Adding it leaves the nearest integer in the low bits.
inline constexpr float kRounder = 0x1.8p23F;
/// Values up to this round to zero, since the inverse of their scale could overflow.
inline constexpr float kNegligible = 1e-30F;

/// Shared with the vector forms of `exponential`, which must round in the same way.
namespace exp_terms {
inline constexpr float kLowest = -80.0F;  // Below it the result is 0, which keeps slow subnormals away.
inline constexpr float kHighest = 88.0F;
inline constexpr float kLog2OfE = 1.44269504F;
inline constexpr float kLn2High = 0.693359375F;  // Few bits, so that its multiples are exact.
inline constexpr float kLn2Low = -2.12194440e-4F;
inline constexpr std::array kTaylor{1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
}  // namespace exp_terms

/// e^x to a relative error of 4e-7. Exactly 1 at 0; NaN stays NaN.
constexpr float exponential(float x) {
  using namespace exp_terms;
  if (x < kLowest) return 0;
  x = x > kHighest ? kHighest : x;
  const float shifted = x * kLog2OfE + kRounder;
  const float twos = shifted - kRounder;
  const float rest = x - twos * kLn2High - twos * kLn2Low;
  constexpr auto kTerms = kTaylor;  // A GPU cannot read the host's array.
  float series = kTerms[0];
  for (size_t term = 1; term < kTerms.size(); ++term) series = series * rest + kTerms[term];
  return series * std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127U) << 23);
}

constexpr float sigmoid(float x) { return 1.0F / (1.0F + exponential(-x)); }

/// Requires a positive, finite `x`.
double logarithm(double x);

/// Requires a positive, finite `base`, and a result in range.
double power(double base, double exponent);

/// The cosine and sine of an angle.
struct Rotation {
  float cos;
  float sin;
};

constexpr void rotate(float& a, float& b, Rotation by) {
  // GCC 12 would take a plain subtraction for part of a complex product, and fuse it although that is turned
  // off.
  const auto minus_sin = std::bit_cast<float>(std::bit_cast<uint32_t>(by.sin) ^ 0x8000'0000U);
  const float new_a = a * by.cos + b * minus_sin;
  b = a * by.sin + b * by.cos;
  a = new_a;
}

/// Accurate to float precision for angles up to 1e8.
Rotation rotation_by(double radians);

}  // namespace numoe::kernels
