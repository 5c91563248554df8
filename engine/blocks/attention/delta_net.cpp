#include "engine/blocks/attention/delta_net.h"

#include <fmt/format.h>

#include <cmath>

#include "kernels/vector_math.h"

namespace numoe::engine {
namespace {

using kernels::kDeltaColumns;

/// No key holds it.
constexpr float kLengthEpsilon = 1e-6F;

/// The convolution and `attn_qkv` have the queries of all heads, then their keys, then their values.
RowMap channels_by_head(const DeltaNetConfig& config) {
  return [config](size_t row) {
    const size_t head = row / config.head_channels();
    const size_t index = row % config.head_channels();
    const size_t part = std::min<size_t>(index / config.key_size, 2);
    return part * (config.heads - 1) * config.key_size +
           head * (part < 2 ? config.key_size : config.head_values()) + index;
  };
}

/// Early files have each head's channels and gates in turn, in one tensor.
MatrixSource in_early_file(const DeltaNetConfig& config, size_t first, size_t count) {
  const size_t period = config.head_channels() + config.head_values();
  return {"ssm_in", config.width, config.heads * period, runs_of_rows(first, count, period)};
}

MatrixSource channel_source(const Weights& weights, const DeltaNetConfig& config) {
  if (weights.has("ssm_in")) return in_early_file(config, 0, config.head_channels());
  return {"attn_qkv", config.width, config.heads * config.head_channels(), channels_by_head(config)};
}

MatrixSource gate_source(const Weights& weights, const DeltaNetConfig& config) {
  if (weights.has("ssm_in")) return in_early_file(config, config.head_channels(), config.head_values());
  return {"attn_gate", config.width, config.heads * config.head_values()};
}

std::span<const float> load_convolution(const Weights& weights, const DeltaNetConfig& config, Range heads) {
  const size_t channels = config.head_channels();
  const std::vector<float> stored = weights.values("ssm_conv1d", {config.taps, config.heads * channels});
  const RowMap row_of = channels_by_head(config);
  std::vector<float> own;
  for (size_t head = heads.begin; head < heads.end; ++head) {
    for (size_t tap = 0; tap < config.taps; ++tap) {
      for (size_t i = 0; i < channels; ++i)
        own.push_back(stored[row_of(head * channels + i) * config.taps + tap]);
    }
  }
  return weights.keep(own);
}

void scale_to_length(std::span<float> values, float length) {
  kernels::scale(values, length / std::sqrt(kernels::dot(values, values.data()) + kLengthEpsilon));
}

}  // namespace

DeltaNetConfig DeltaNetConfig::read(const Keys& keys) {
  const size_t heads = keys.size("ssm.group_count");
  const size_t value_heads = keys.size("ssm.time_step_rank");
  const size_t values = keys.size("ssm.inner_size");
  if (value_heads % heads != 0)
    keys.reject("ssm.group_count",
                fmt::format("is {}, which does not divide the {} value heads", heads, value_heads));
  if (values % value_heads != 0)
    keys.reject("ssm.inner_size",
                fmt::format("is {}, which {} value heads do not divide", values, value_heads));
  return {.width = keys.size("embedding_length"),
          .heads = heads,
          .group = value_heads / heads,
          .key_size = keys.size("ssm.state_size"),
          .value_size = values / value_heads,
          .taps = keys.size("ssm.conv_kernel"),
          .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon")};
}

const float* DeltaNet::Projection::at(const Batch::Run& run, size_t head, size_t position) const {
  return position < run.positions.begin ? earlier.floats(run.sequence, head, position)
                                        : &rows[run.token_at(position)][head * earlier.shape().width];
}

void DeltaNet::Projection::remember(const Batch::Run& run, size_t head, size_t position) const {
  if (position + earlier.shape().retention.history >= run.settling.end)
    earlier.store(run.sequence, head, position, at(run, head, position));
}

DeltaNet::Projection DeltaNet::make_projection(const Weights& weights, const MatrixSource& source,
                                               const Shares& heads, size_t head_rows, size_t history) {
  return {
      weights.matrix(source, scaled(heads, head_rows)),
      weights.workspace().rows(source.name, heads.back().end * head_rows),
      weights.add_cache({cache_type("f32"), head_rows, heads, {history + kMostRevocableTokens, history}})};
}

DeltaNet::DeltaNet(const Weights& weights, const DeltaNetConfig& config)
    : config_(config),
      shares_(weights.plan().heads_over_leads(config.heads)),
      heads_(weights.own(shares_)),
      channels_(make_projection(weights, channel_source(weights, config), shares_, config.head_channels(),
                                config.taps - 1)),
      rates_(make_projection(weights, {"ssm_ba", config.width, config.heads * config.head_rates()}, shares_,
                             config.head_rates(), 0)),
      gate_(weights.matrix(gate_source(weights, config), scaled(shares_, config.head_values()))),
      convolution_(load_convolution(weights, config, heads_)),
      decay_scales_(weights.vector("ssm_a", config.heads * config.group, "")),
      decay_biases_(weights.vector("ssm_dt", config.heads * config.group, ".bias")),
      norm_(weights.vector("ssm_norm", config.value_size)),
      states_(weights.add_cache({cache_type("f32"), config.strips() * config.strip_size(),
                                 scaled(shares_, config.group), Retention::summary()})),
      output_(weights, "ssm_out", scaled(shares_, config.head_values()), config.width) {
  weights.require_cpus("DeltaNet layers");
  Workspace& workspace = weights.workspace();
  const size_t sequences = weights.site().caches.pages().sequence_count();
  moments_ =
      workspace.array<Moment>("delta.moments", workspace.step_tokens() + sequences * kMostRevocableTokens);
  first_moments_ = workspace.array<size_t>("delta.first_moments", sequences);
  prepared_ = workspace.array<float>(
      "delta.prepared", heads_.size() * moments_.size() * (config.head_channels() + config.head_rates()));
  spare_strips_ = workspace.array<float>("delta.spare_strips", weights.site().threads * config.strip_size());
}

Rows DeltaNet::apply(const Pass& pass, Rows input) {
  const size_t tokens = input.count;
  pass.multiply({{&channels_.matrix, input, channels_.rows.first(tokens)},
                 {&gate_, input, output_.heads(tokens)},
                 {&rates_.matrix, input, rates_.rows.first(tokens)}});

  const size_t moments = list_moments(pass.batch);
  pass.pool.for_each(heads_.size() * moments, config_.head_channels() * config_.taps,
                     [&](size_t index) { prepare(pass, index % moments, heads_.begin + index / moments); });

  const Range value_heads = heads_.scaled(config_.group);
  const size_t strips = config_.strips();
  const size_t state_values = value_heads.size() * strips * config_.strip_size();
  // A state is read and written once in a step, and each token makes four products with each of its values.
  const Work work = Work::of_floats(2 * pass.batch.runs().size() * state_values * sizeof(float),
                                    4 * moments * state_values);
  pass.pool.run(
      pass.batch.runs().size() * strips * value_heads.size(), work, [&](size_t task, size_t thread) {
        // Heads vary fastest, since the strips of one share cache lines of its values.
        const size_t rest = task / value_heads.size();
        recur(pass, rest / strips, value_heads.begin + task % value_heads.size(), rest % strips, thread);
      });

  pass.pool.for_each(heads_.size() * moments, config_.head_channels(),
                     [&](size_t index) { finish(pass, index % moments, heads_.begin + index / moments); });
  return output_.apply(pass, tokens);
}

size_t DeltaNet::list_moments(const Batch& batch) const {
  size_t count = 0;
  for (size_t index = 0; const Batch::Run& run : batch.runs()) {
    first_moments_[index++] = count;
    for (size_t position = run.settling.begin; position < run.positions.end; ++position)
      moments_[count++] = {&run, position};
  }
  return count;
}

float* DeltaNet::prepared(size_t moment, size_t head) const {
  return &prepared_[((head - heads_.begin) * moments_.size() + moment) *
                    (config_.head_channels() + config_.head_rates())];
}

void DeltaNet::prepare(const Pass& pass, size_t moment, size_t head) const {
  const auto [run, position] = moments_[moment];
  const std::span<float> channels{prepared(moment, head), config_.head_channels()};
  std::ranges::fill(channels, 0.0F);
  for (size_t age = 0; age < std::min(config_.taps, position + 1); ++age) {
    const size_t tap = (head - heads_.begin + 1) * config_.taps - 1 - age;
    kernels::add_product(channels, &convolution_[tap * channels.size()],
                         channels_.at(*run, head, position - age));
  }
  pass.kernels.activate(kernels::Activation::kSilu, channels, nullptr);
  scale_to_length(channels.first(config_.key_size), 1 / std::sqrt(static_cast<float>(config_.key_size)));
  scale_to_length(channels.subspan(config_.key_size, config_.key_size), 1);

  const float* raw = rates_.at(*run, head, position);
  float* rates = channels.data() + channels.size();
  for (size_t member = 0; member < config_.group; ++member) {
    const size_t value_head = head * config_.group + member;
    const size_t decay = config_.group + member;
    rates[member] = kernels::sigmoid(raw[member]);
    rates[decay] = kernels::exponential(decay_scales_[value_head] *
                                        kernels::softplus(raw[decay] + decay_biases_[value_head]));
  }
}

void DeltaNet::recur(const Pass& pass, size_t run_index, size_t value_head, size_t strip,
                     size_t thread) const {
  const Batch::Run& run = pass.batch.runs()[run_index];
  const size_t member = value_head % config_.group;
  const Range columns = Range{strip, strip + 1}
                            .scaled(kDeltaColumns)
                            .overlap({0, config_.value_size})
                            .shifted(2 * config_.key_size + member * config_.value_size);
  float* state = states_.floats(run.sequence, value_head, 0) + strip * config_.strip_size();
  if (run.settling.begin == 0) std::fill_n(state, config_.strip_size(), 0.0F);

  size_t moment = first_moments_[run_index];
  for (size_t position = run.settling.begin; position < run.positions.end; ++position, ++moment) {
    if (position == run.settling.end) {
      float* spare = &spare_strips_[thread * config_.strip_size()];
      std::copy_n(std::exchange(state, spare), config_.strip_size(), spare);
    }
    float* row = prepared(moment, value_head / config_.group);
    const float* rates = row + config_.head_channels();
    pass.kernels.apply_delta_rule({.state = state,
                                   .key_size = config_.key_size,
                                   .key = row + config_.key_size,
                                   .query = row,
                                   .values = {row + columns.begin, columns.size()},
                                   .decay = rates[config_.group + member],
                                   .strength = rates[member]});
  }
}

void DeltaNet::finish(const Pass& pass, size_t moment, size_t head) const {
  const auto [run, position] = moments_[moment];
  if (position < run->positions.begin) return;
  float* answers = prepared(moment, head) + 2 * config_.key_size;
  for (size_t first = 0; first < config_.head_values(); first += config_.value_size)
    kernels::rms_norm({answers + first, config_.value_size}, norm_, config_.norm_epsilon, answers + first);
  const std::span<float> gates = output_.heads(run->tokens.end)[run->token_at(position)];
  pass.kernels.activate(kernels::Activation::kSilu,
                        gates.subspan(head * config_.head_values(), config_.head_values()), answers);
  channels_.remember(*run, head, position);
  rates_.remember(*run, head, position);
}

}  // namespace numoe::engine
