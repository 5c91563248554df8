#include "engine/blocks/attention/rope.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>

namespace numoe::engine {
namespace {

using kernels::logarithm;

constexpr float kUsualBase = 10000;

void scale_by_yarn(const Keys& keys, double factor, float usual_beta_fast, RopeConfig& config) {
  const double base = keys.factor("rope.freq_base", kUsualBase);
  const auto pairs = static_cast<double>(config.frequencies.size());
  const auto context =
      static_cast<double>(keys.size("rope.scaling.original_context_length", keys.size("context_length")));
  // The pair that makes this many turns over the original context.
  const auto pair_with = [&](double turns) {
    return pairs * logarithm(context / (2 * std::numbers::pi * turns)) / logarithm(base);
  };
  const double last_kept =
      std::max(0.0, std::floor(pair_with(keys.factor("rope.scaling.yarn_beta_fast", usual_beta_fast))));
  const double first_scaled =
      std::min(2 * pairs - 1, std::ceil(pair_with(keys.factor("rope.scaling.yarn_beta_slow", 1.0F))));
  for (size_t pair = 0; pair < config.frequencies.size(); ++pair) {
    const double ramp = std::clamp(
        (static_cast<double>(pair) - last_kept) / std::max(first_scaled - last_kept, 0.001), 0.0, 1.0);
    config.frequencies[pair] *= 1 - ramp + ramp / factor;
  }
  config.yarn_factor = factor;
  config.amplitude = keys.factor("rope.scaling.attn_factor", 1.0F) * config.yarn_gain();
}

}  // namespace

RopeConfig RopeConfig::read_plain(const Keys& keys, size_t head_size, kernels::RopePairing pairing,
                                  const std::string& suffix) {
  const size_t turned = keys.size("rope.dimension_count" + suffix, head_size);
  if (turned > head_size || turned % 2 != 0) {
    keys.reject("rope.dimension_count" + suffix,
                fmt::format("is {}, not an even number up to the head size {}", turned, head_size));
  }
  const double base = keys.factor("rope.freq_base" + suffix, kUsualBase);
  RopeConfig config{pairing};
  for (size_t index = 0; index < turned; index += 2)
    config.frequencies.push_back(
        kernels::power(base, -static_cast<double>(index) / static_cast<double>(turned)));
  return config;
}

RopeConfig RopeConfig::read(const Keys& keys, const Weights& weights, size_t head_size,
                            kernels::RopePairing pairing, float usual_beta_fast) {
  RopeConfig config = read_plain(keys, head_size, pairing);
  const std::span<const float> divisors = weights.optional_vector("rope_freqs", config.frequencies.size());
  for (size_t pair = 0; pair < divisors.size(); ++pair) config.frequencies[pair] /= divisors[pair];

  const std::string scaling = keys.text("rope.scaling.type", "linear");
  const double factor = keys.factor("rope.scaling.factor", keys.factor("rope.scale_linear", 1.0F));
  if (scaling == "yarn") {
    scale_by_yarn(keys, factor, usual_beta_fast, config);
  } else if (scaling == "linear") {
    for (double& frequency : config.frequencies) frequency /= factor;
  } else if (scaling != "none") {
    keys.reject("rope.scaling.type", fmt::format("is '{}', and only none, linear and yarn are run", scaling));
  }
  return config;
}

Rope::Rope(RopeConfig config, const Weights& weights)
    : config_(std::move(config)),
      pairs_(config_.frequencies.size()),
      rotations_(
          weights.workspace().own_array<kernels::Rotation>(weights.workspace().step_tokens() * pairs_)) {
  if (weights.site().offload != nullptr)
    on_gpu_ = weights.on_gpu().workspace().own_array<kernels::Rotation>(rotations_.size());
}

void Rope::prepare(const Pass& pass) {
  const Batch::Stamp step = pass.batch.stamp();
  if (std::exchange(prepared_step_, step) != step) compute_rotations(pass);
  if (pass.gpu != nullptr && std::exchange(uploaded_step_, step) != step)
    pass.gpu->upload(on_gpu_.data(), std::as_bytes(rotations_.first(pass.batch.tokens().size() * pairs_)));
}

void Rope::compute_rotations(const Pass& pass) const {
  const auto amplitude = static_cast<float>(config_.amplitude);
  constexpr size_t kValuesPerRotation = 32;
  pass.pool.for_each(pass.batch.tokens().size(), pairs_ * kValuesPerRotation, [&](size_t token) {
    const auto position = static_cast<double>(pass.batch.tokens()[token].position + config_.position_shift);
    for (size_t pair = 0; pair < pairs_; ++pair) {
      const kernels::Rotation unit = kernels::rotation_by(position * config_.frequencies[pair]);
      rotations_[token * pairs_ + pair] = {unit.cos * amplitude, unit.sin * amplitude};
    }
  });
}

}  // namespace numoe::engine
