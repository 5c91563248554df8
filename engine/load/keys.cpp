#include "engine/load/keys.h"

#include <fmt/format.h>

#include <cmath>

namespace numoe::engine {
namespace {

/// Keeps the products of a few sizes far from overflow.
constexpr int64_t kLargestSize = 1 << 24;

}  // namespace

size_t Keys::within_limits(const std::string& key, int64_t value, int64_t least) const {
  if (value < least || value > kLargestSize)
    reject(key, fmt::format("is {}, outside {} to {}", value, least, kLargestSize));
  return static_cast<size_t>(value);
}

size_t Keys::size(const std::string& key, std::optional<size_t> fallback) const {
  const int64_t value = fallback ? metadata_.get_or(full(key), static_cast<int64_t>(*fallback))
                                 : metadata_.get<int64_t>(full(key));
  return within_limits(key, value, 1);
}

size_t Keys::count(const std::string& key) const {
  return within_limits(key, metadata_.get_or<int64_t>(full(key), 0), 0);
}

float Keys::factor(const std::string& key, std::optional<float> fallback) const {
  const auto value =
      static_cast<float>(fallback ? metadata_.get_or(full(key), 0.0) : metadata_.get<double>(full(key)));
  if (value == 0 && fallback) return *fallback;
  if (!std::isfinite(value) || value <= 0) reject(key, fmt::format("is {}, not a positive number", value));
  return value;
}

}  // namespace numoe::engine
