#include "engine/blocks/rope.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>

namespace numoe::engine {

using kernels::logarithm;

Rope::Rope(const Keys& keys, const Weights& weights, size_t head_size, kernels::RopePairing pairing)
    : pairing_(pairing) {
  const size_t turned = keys.size("rope.dimension_count", head_size);
  if (turned > head_size || turned % 2 != 0) {
    keys.reject("rope.dimension_count",
                fmt::format("is {}, not an even number up to the head size {}", turned, head_size));
  }
  const size_t pairs = turned / 2;
  const double base = keys.factor("rope.freq_base", 10000.0F);
  const std::span<const float> divisors = weights.optional_vector("rope_freqs", pairs);
  for (size_t pair = 0; pair < pairs; ++pair) {
    const double frequency = kernels::power(base, -static_cast<double>(pair) / static_cast<double>(pairs));
    frequencies_.push_back(divisors.empty() ? frequency : frequency / divisors[pair]);
  }

  const std::string scaling = keys.text("rope.scaling.type", "linear");
  const double factor = keys.factor("rope.scaling.factor", keys.factor("rope.scale_linear", 1.0F));
  if (scaling == "yarn") {
    scale_by_yarn(keys, base, factor);
  } else if (scaling == "linear") {
    for (double& frequency : frequencies_) frequency /= factor;
  } else if (scaling != "none") {
    keys.reject("rope.scaling.type", fmt::format("is '{}', and only none, linear and yarn are run", scaling));
  }
  rotations_ =
      weights.site().cache_memory.allocate<kernels::Rotation>(weights.workspace().step_tokens() * pairs);
}

void Rope::scale_by_yarn(const Keys& keys, double base, double factor) {
  const auto pairs = static_cast<double>(frequencies_.size());
  const auto context =
      static_cast<double>(keys.size("rope.scaling.original_context_length", keys.size("context_length")));
  // The pair that makes this many turns over the original context.
  const auto pair_with = [&](double turns) {
    return pairs * logarithm(context / (2 * std::numbers::pi * turns)) / logarithm(base);
  };
  const double last_kept =
      std::max(0.0, std::floor(pair_with(keys.factor("rope.scaling.yarn_beta_fast", 32.0F))));
  const double first_scaled =
      std::min(2 * pairs - 1, std::ceil(pair_with(keys.factor("rope.scaling.yarn_beta_slow", 1.0F))));
  for (size_t pair = 0; pair < frequencies_.size(); ++pair) {
    const double ramp = std::clamp(
        (static_cast<double>(pair) - last_kept) / std::max(first_scaled - last_kept, 0.001), 0.0, 1.0);
    frequencies_[pair] *= 1 - ramp + ramp / factor;
  }
  amplitude_ =
      static_cast<float>(keys.factor("rope.scaling.attn_factor", 1.0F) * (1 + 0.1 * logarithm(factor)));
}

void Rope::prepare(const Pass& pass) {
  if (std::exchange(prepared_step_, pass.batch.serial()) == pass.batch.serial()) return;
  const size_t pairs = frequencies_.size();
  constexpr size_t kValuesPerRotation = 32;
  pass.pool.for_each(pass.batch.tokens().size(), pairs * kValuesPerRotation, [&](size_t token) {
    const auto position = static_cast<double>(pass.batch.tokens()[token].position);
    for (size_t pair = 0; pair < pairs; ++pair) {
      const kernels::Rotation unit = kernels::rotation_by(position * frequencies_[pair]);
      rotations_[token * pairs + pair] = {unit.cos * amplitude_, unit.sin * amplitude_};
    }
  });
}

}  // namespace numoe::engine
