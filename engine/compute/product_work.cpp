#include "engine/compute/product_work.h"

#include <vector>

#include "kernels/formats/quant_layout.h"

namespace numoe::engine {
namespace {

/// For each weight, in the unit of Work. They are fitted to the AVX2 kernels' benchmarks.
struct WeightCost {
  double unpacking;
  double each_token;
};

WeightCost cost_of_format(const kernels::WeightFormat& format) {
  if (format.layout == nullptr) return {0.3, 1.4};
  // A shuffle looks up 16 entries of a table, and narrow values are summed for longer before they are
  // widened.
  const double shuffles = static_cast<double>(format.layout->table.size()) / 16;
  return {0.3 + 0.85 * shuffles, format.layout->largest_unsigned_value() < 128 ? 0.76 : 0.97};
}

}  // namespace

Work product_work(const Matrix& weights, size_t tokens) {
  static const std::vector<WeightCost> kCosts = [] {
    std::vector<WeightCost> costs;
    std::ranges::transform(kernels::weight_formats(), std::back_inserter(costs), cost_of_format);
    return costs;
  }();
  // For more tokens, unpacked weights pass through the cache, which takes as long as one more.
  constexpr size_t kMostTokensInRegisters = 4;
  const auto passes = static_cast<double>(tokens + (tokens > kMostTokensInRegisters ? 1 : 0));
  const WeightCost cost = kCosts[weights.format->index()];
  const auto count = static_cast<double>(round_up(weights.rows.size(), kernels::kPanelRows) * weights.depth);
  return {static_cast<double>(weights.bytes()), count * (cost.unpacking + passes * cost.each_token)};
}

}  // namespace numoe::engine
