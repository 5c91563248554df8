#include "engine/blocks/attention/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace numoe::engine {
namespace {

using kernels::logarithm;

constexpr float kUsualBase = 10000;

void scale_by_yarn(const Keys& keys, double factor, const RopeForm& form, RopeConfig& config) {
  const double base = keys.factor(form.base_key, kUsualBase);
  const auto pairs = static_cast<double>(config.frequencies.size());
  const auto context =
      static_cast<double>(keys.size("rope.scaling.original_context_length", keys.size("context_length")));
  // The pair that makes this many rotations over the original context.
  const auto pair_with = [&](double rotations) {
    return pairs * logarithm(context / (2 * std::numbers::pi * rotations)) / logarithm(base);
  };
  const double low = pair_with(keys.factor("rope.scaling.yarn_beta_fast", form.usual_beta_fast));
  const double high = pair_with(keys.factor("rope.scaling.yarn_beta_slow", 1.0F));
  const double last_kept = std::max(0.0, form.rounds_yarn_bounds ? std::floor(low) : low);
  const double first_scaled = std::min(2 * pairs - 1, form.rounds_yarn_bounds ? std::ceil(high) : high);
  for (size_t pair = 0; pair < config.frequencies.size(); ++pair) {
    const double ramp = std::clamp(
        (static_cast<double>(pair) - last_kept) / std::max(first_scaled - last_kept, 0.001), 0.0, 1.0);
    config.frequencies[pair] *= 1 - ramp + ramp / factor;
  }
  config.yarn_factor = factor;
  config.amplitude = keys.factor("rope.scaling.attn_factor", 1.0F) * config.yarn_gain();
}

}  // namespace

RopeConfig RopeConfig::read_plain(const Keys& keys, size_t head_size, const RopeForm& form) {
  const size_t rotated = keys.size(form.size_key, head_size);
  if (rotated > head_size || rotated % 2 != 0) {
    keys.reject(form.size_key,
                fmt::format("is {}, not an even number up to the head size {}", rotated, head_size));
  }
  const double base = keys.factor(form.base_key, kUsualBase);
  RopeConfig config{form.pairing};
  for (size_t index = 0; index < rotated; index += 2)
    config.frequencies.push_back(
        kernels::power(base, -static_cast<double>(index) / static_cast<double>(rotated)));
  return config;
}

RopeConfig RopeConfig::read(const Keys& keys, const Weights& weights, size_t head_size,
                            const RopeForm& form) {
  RopeConfig config = read_plain(keys, head_size, form);
  const std::span<const float> divisors = weights.optional_vector("rope_freqs", config.frequencies.size());
  for (size_t pair = 0; pair < divisors.size(); ++pair) config.frequencies[pair] /= divisors[pair];

  const std::string scaling = keys.text("rope.scaling.type", "linear");
  const double factor = keys.factor("rope.scaling.factor", keys.factor("rope.scale_linear", 1.0F));
  if (scaling == "yarn") {
    scale_by_yarn(keys, factor, form, config);
  } else if (scaling == "linear") {
    for (double& frequency : config.frequencies) frequency /= factor;
  } else if (scaling != "none") {
    keys.reject("rope.scaling.type", fmt::format("is '{}', and only none, linear and yarn are run", scaling));
  }
  return config;
}

RopeConfig RopeConfig::shifted(double positions) const {
  RopeConfig config = *this;
  config.position_shift += positions;
  return config;
}

RopeConfig RopeConfig::reversed() const {
  RopeConfig config = *this;
  for (double& frequency : config.frequencies) frequency = -frequency;
  return config;
}

bool Rope::Table::renew(const Batch& next) {
  const bool is_stale = batch != &next || serial != next.serial;
  *this = {rotations, &next, next.serial};
  return is_stale;
}

void Rope::place(const Weights& weights) {
  for (const Weights& placed : {weights.on_host(), weights}) {
    Table& table = tables_[static_cast<size_t>(placed.plan().device)];
    if (table.rotations.empty())
      table.rotations =
          placed.workspace().own_array<kernels::Rotation>(placed.workspace().step_tokens() * size() / 2);
  }
}

backend::Rotary Rope::rotary(const Pass& pass, size_t first) {
  Table& on_host = tables_[static_cast<size_t>(Device::kCpu)];
  Table& own = tables_[static_cast<size_t>(pass.device)];
  if (on_host.renew(pass.batch)) {
    pass.host.compute_rotations(config_.frequencies, static_cast<float>(config_.amplitude),
                                config_.position_shift, on_host.rotations.data());
  }
  if (own.renew(pass.batch))
    pass.backend.upload(own.rotations.data(),
                        std::as_bytes(on_host.rotations.first(pass.batch.tokens.size() * size() / 2)));
  return {own.rotations.data(), size() / 2, config_.pairing, first};
}

}  // namespace numoe::engine
