#include "kernels/scalar_math.h"

#include <numbers>

namespace numoe::kernels {
namespace {

/// Adding it leaves the nearest integer in the lowest bits.
constexpr double kDoubleRounder = 0x1.8p52;

double nearest_integer(double x) { return (x + kDoubleRounder) - kDoubleRounder; }

}  // namespace

double logarithm(double x) {
  double twos = 0;
  for (; x > std::numbers::sqrt2; x /= 2) ++twos;
  for (; x < std::numbers::sqrt2 / 2; x *= 2) --twos;
  // ln x = 2 atanh(ratio), whose series needs few terms as |ratio| < 0.18.
  const double ratio = (x - 1) / (x + 1);
  double series = 0;
  for (int odd = 21; odd >= 1; odd -= 2) series = series * ratio * ratio + 1.0 / odd;
  return twos * std::numbers::ln2 + 2 * ratio * series;
}

double power(double base, double exponent) {
  const double log = exponent * logarithm(base);
  const double twos = nearest_integer(log * std::numbers::log2e);
  const double rest = log - twos * std::numbers::ln2;
  double series = 1;
  for (int term = 14; term >= 1; --term) series = 1 + series * rest / term;
  return series * std::bit_cast<double>(static_cast<uint64_t>(1023 + twos) << 52);
}

Rotation rotation_by(double radians) {
  const double quarters = nearest_integer(radians * (2 / std::numbers::pi));
  const double rest = radians - quarters * (std::numbers::pi / 2);
  double cos = 1;
  double sin_over_rest = 1;
  for (int even = 10; even >= 2; even -= 2) {
    cos = 1 - cos * rest * rest * (1.0 / (even * (even - 1)));
    sin_over_rest = 1 - sin_over_rest * rest * rest * (1.0 / (even * (even + 1)));
  }
  Rotation result{static_cast<float>(cos), static_cast<float>(sin_over_rest * rest)};
  // A cast to an integer would be undefined for the angles of a damaged file.
  for (uint64_t turn = std::bit_cast<uint64_t>(quarters + kDoubleRounder) & 3; turn > 0; --turn)
    result = {-result.sin, result.cos};
  return result;
}

}  // namespace numoe::kernels
