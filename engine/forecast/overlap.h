#pragma once

#include <algorithm>
#include <cmath>

namespace numoe::engine {

/// A job's seconds. Reading and multiplying overlap, but not perfectly where they take about as long.
inline double overlapped(double reading, double multiplying) {
  return std::sqrt(std::hypot(reading * reading, multiplying * multiplying));
}

/// The inverse: the seconds of multiplying in a job that took `seconds`.
inline double multiplying_within(double seconds, double reading) {
  return std::pow(std::max(0.0, std::pow(seconds, 4) - std::pow(reading, 4)), 0.25);
}

}  // namespace numoe::engine
