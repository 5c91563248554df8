#include "engine/blocks/attention/delta_net.h"

#include <fmt/format.h>

#include "engine/blocks/attention/delta_rule.h"

namespace numoe::engine {
namespace {

/// The file's row for each of ours, of a tensor with `size` rows for each value head, from `first` on.
RowMap rows_of_value_heads(const DeltaNetConfig& config, size_t size, size_t first = 0) {
  return [=](size_t row) {
    const size_t head = row / size;
    return first +
           (config.tiles_values ? head % config.group * config.heads + head / config.group : head) * size +
           row % size;
  };
}

/// The convolution and `attn_qkv` have the queries of all heads, then their keys, then their values.
RowMap channels_by_head(const DeltaNetConfig& config) {
  const size_t key = config.key_size;
  return [=, values = rows_of_value_heads(config, config.value_size, 2 * config.heads * key)](size_t row) {
    const size_t head = row / config.head_channels();
    const size_t index = row % config.head_channels();
    return index < 2 * key ? (index / key * config.heads + head) * key + index % key
                           : values(head * config.head_values() + index - 2 * key);
  };
}

/// Early files have each head's channels and gates in turn in one tensor, and late ones all gates after all
/// channels.
MatrixSource channel_source(const Weights& weights, const DeltaNetConfig& config) {
  const size_t period = config.head_channels() + config.head_values();
  if (weights.has("ssm_in"))
    return {"ssm_in", config.width, config.heads * period, runs_of_rows(0, config.head_channels(), period)};
  if (weights.has("attn_qkv_gate"))
    return {"attn_qkv_gate", config.width, config.heads * period, channels_by_head(config)};
  return {"attn_qkv", config.width, config.heads * config.head_channels(), channels_by_head(config)};
}

MatrixSource gate_source(const Weights& weights, const DeltaNetConfig& config) {
  MatrixSource source = channel_source(weights, config);
  if (source.name == "attn_qkv")
    return {"attn_gate", config.width, config.heads * config.head_values(),
            rows_of_value_heads(config, config.value_size)};
  source.rows = source.name == "ssm_in"
                    ? runs_of_rows(config.head_channels(), config.head_values(),
                                   config.head_channels() + config.head_values())
                    : rows_of_value_heads(config, config.value_size, config.heads * config.head_channels());
  return source;
}

/// Strengths and decays have one matrix, head by head, or else one each.
std::vector<Matrix> load_rates(const Weights& weights, const DeltaNetConfig& config, const Shares& heads) {
  const size_t rows = config.heads * config.group;
  if (!config.tiles_values)
    return {weights.matrix({"ssm_ba", config.width, 2 * rows}, scaled(heads, config.head_rates()))};
  const auto load = [&](const char* name, size_t first_if_fused) {
    return weights.matrix(weights.has("ssm_beta_alpha")
                              ? MatrixSource{"ssm_beta_alpha", config.width, 2 * rows,
                                             rows_of_value_heads(config, 1, first_if_fused)}
                              : MatrixSource{name, config.width, rows, rows_of_value_heads(config, 1)},
                          scaled(heads, config.group));
  };
  return {load("ssm_beta", 0), load("ssm_alpha", rows)};
}

backend::DeltaRule load_rule(const Weights& weights, const DeltaNetConfig& config, const Shares& heads,
                             size_t rate_matrices) {
  const std::vector<float> taps =
      weights.values("ssm_conv1d", {config.taps, config.heads * config.head_channels()});
  const std::vector<float> scales = weights.values("ssm_a", config.heads * config.group, "");
  const std::vector<float> biases = weights.values("ssm_dt", scales.size(), ".bias");
  const RowMap channel_of = channels_by_head(config);
  const RowMap value_head_of = rows_of_value_heads(config, 1);
  const DeltaRuleParts parts{
      {config.head_channels()},
      std::vector(rate_matrices, config.head_rates() / rate_matrices),
      [&](size_t head, size_t channel) {
        return &taps[channel_of(head * config.head_channels() + channel) * config.taps];
      },
      [&](size_t head, size_t decay) {
        const size_t stored = value_head_of(head * config.group + decay);
        return std::pair(scales[stored], biases[stored]);
      }};
  backend::DeltaRule rule = load_delta_rule(weights, config, heads, parts, config.norm_epsilon);
  rule.gate_activation = config.gate_activation;
  rule.tiles_values = config.tiles_values;
  return rule;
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
  return {{.group = value_heads / heads,
           .key_size = keys.size("ssm.state_size"),
           .value_size = values / value_heads,
           .taps = keys.size("ssm.conv_kernel")},
          keys.size("embedding_length"),
          heads,
          keys.factor("attention.layer_norm_rms_epsilon")};
}

DeltaNet::DeltaNet(const Weights& weights, const DeltaNetConfig& config)
    : shares_(weights.plan().heads_over_leads(config.heads)),
      channels_(weights.matrix(channel_source(weights, config), scaled(shares_, config.head_channels()))),
      rates_(load_rates(weights, config, shares_)),
      gate_(weights.matrix(gate_source(weights, config), scaled(shares_, config.head_values()))),
      // Its columns stay in the file's order, since a block of weights may span two heads.
      output_(weights, "ssm_out",
              scaled(shares_, config.tiles_values ? config.value_size : config.head_values()), config.width,
              config.tiles_values ? config.group : 1),
      rule_(load_rule(weights, config, shares_, rates_.size())),
      readers_(Readers::of(weights.plan().leads(),
                           {channels_.format, rates_.front().format, rates_.back().format, gate_.format})) {}

const Activations& DeltaNet::apply(const Pass& pass, Activations& input) {
  const size_t tokens = input.count();
  const Rows x = pass.gathered(input, readers_);
  pass.backend.add({&channels_, x, rule_.channels[0].rows.first(tokens)});
  pass.backend.add({&gate_, x, rule_.gates.first(tokens)});
  for (size_t part = 0; part < rates_.size(); ++part)
    pass.backend.add({&rates_[part], x, rule_.rates[part].rows.first(tokens)});
  pass.backend.multiply();
  rule_.out = output_.heads(tokens);
  pass.backend.apply_delta_rule(rule_);
  return output_.apply(pass, tokens);
}

}  // namespace numoe::engine
