#include "engine/load/keys.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace numoe::engine {
namespace {

/// Keeps the products of a few sizes far from overflow.
constexpr int64_t kLargestSize = 1 << 24;

}  // namespace

template <typename Number>
Number Keys::of_layer(const std::string& key) const {
  if (!metadata_.has<std::vector<Number>>(full(key))) return metadata_.get<Number>(full(key));
  const auto& values = metadata_.get<std::vector<Number>>(full(key));
  if (layer_.value_or(0) >= values.size())
    reject(key, fmt::format("has no value for layer {}", layer_.value_or(0)));
  if (!layer_ && std::ranges::min(values) != std::ranges::max(values))
    reject(key, "differs from layer to layer, which numoe does not run in this family");
  return values[layer_.value_or(0)];
}

size_t Keys::at_least(int64_t least, const std::string& key, std::optional<size_t> fallback) const {
  const int64_t value = fallback && !has(key) ? static_cast<int64_t>(*fallback) : of_layer<int64_t>(key);
  if (value < least || value > kLargestSize)
    reject(key, fmt::format("is {}, outside {} to {}", value, least, kLargestSize));
  return static_cast<size_t>(value);
}

size_t Keys::size(const std::string& key, std::optional<size_t> fallback) const {
  return at_least(1, key, fallback);
}

size_t Keys::size_up_to(const std::string& key, size_t most) const {
  if (size(key) > most) reject(key, fmt::format("is {}, and the limit is {}", size(key), most));
  return size(key);
}

size_t Keys::count(const std::string& key, std::optional<size_t> fallback) const {
  return at_least(0, key, fallback);
}

bool Keys::flag_of_layer(const std::string& key) const {
  if (has(key) && !metadata_.has<std::vector<int64_t>>(full(key)))
    reject(key, "is not a list with a flag for each layer");
  return of_layer<int64_t>(key) != 0;
}

void Keys::refuse_variant(const std::string& key, const std::string& feature) const {
  if (metadata_.has<double>(full(key)) ? metadata_.get<double>(full(key)) != 0 : count(key) != 0)
    metadata_.refuse_variant(full(key), feature);
}

const std::vector<int64_t>& Keys::counts(const std::string& key, int64_t most) const {
  const auto& values = metadata_.get<std::vector<int64_t>>(full(key));
  for (const int64_t value : values) {
    if (value < 0 || value > most) reject(key, fmt::format("has {}, outside 0 to {}", value, most));
  }
  return values;
}

float Keys::number(const std::string& key, std::optional<float> fallback) const {
  const float value = fallback && !has(key) ? *fallback : static_cast<float>(of_layer<double>(key));
  if (!std::isfinite(value)) reject(key, fmt::format("is {}, not a finite number", value));
  return value;
}

float Keys::factor(const std::string& key, std::optional<float> fallback) const {
  const auto value = static_cast<float>(fallback && !has(key) ? 0 : of_layer<double>(key));
  if (value == 0 && fallback) return *fallback;
  if (!std::isfinite(value) || value <= 0) reject(key, fmt::format("is {}, not a positive number", value));
  return value;
}

}  // namespace numoe::engine
