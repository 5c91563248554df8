#include "engine/blocks/attention/kimi_delta_attention.h"

#include <fmt/format.h>

#include "engine/blocks/attention/delta_rule.h"

namespace numoe::engine {
namespace {

constexpr std::string_view kChannelKinds = "qkv";

backend::DeltaRule load_kimi_rule(const Weights& weights, const KimiDeltaConfig& config,
                                  const Shares& heads) {
  const size_t size = config.key_size;
  std::vector<std::vector<float>> taps;
  for (const char kind : kChannelKinds)
    taps.push_back(weights.values(fmt::format("ssm_conv1d_{}", kind), {config.taps, config.heads * size}));
  const std::vector<float> scales = weights.values("ssm_a", config.heads, "");
  const std::vector<float> biases = weights.values("ssm_dt", config.heads * size, ".bias");
  const DeltaRuleParts parts{
      {size, size, size},
      {1, size},
      [&](size_t head, size_t channel) {
        return &taps[channel / size][(head * size + channel % size) * config.taps];
      },
      [&](size_t head, size_t decay) { return std::pair(scales[head], biases[head * size + decay]); }};
  backend::DeltaRule rule = load_delta_rule(weights, config, heads, parts, config.norm_epsilon);
  rule.gate_activation = kernels::Activation::kSigmoid;
  rule.least_log_decay = config.least_log_decay;
  return rule;
}

}  // namespace

KimiDeltaConfig KimiDeltaConfig::read(const Keys& keys, float usual_least_log_decay) {
  const size_t size = keys.size("kda.head_dim");
  const float bound = keys.number("kda.gate_lower_bound", usual_least_log_decay);
  if (bound > 0)
    keys.reject("kda.gate_lower_bound", fmt::format("is {}, which would make states grow", bound));
  return {{.group = 1,
           .key_size = size,
           .value_size = size,
           .taps = keys.size("ssm.conv_kernel"),
           .decays_by_key = true},
          keys.size("embedding_length"),
          keys.size("attention.head_count"),
          keys.factor("attention.layer_norm_rms_epsilon"),
          bound};
}

KimiDeltaAttention::KimiDeltaAttention(const Weights& weights, const KimiDeltaConfig& config)
    : heads_(weights.plan().heads_over_leads(config.heads)),
      columns_(scaled(heads_, config.key_size)),
      strength_(weights.matrix({"ssm_beta", config.width, config.heads}, heads_)),
      decay_latent_(weights, "ssm_f_a", config.width, config.key_size),
      decay_(weights.matrix({"ssm_f_b", config.key_size, config.heads * config.key_size}, columns_)),
      output_(weights, "attn_output", columns_, config.width),
      rule_(load_kimi_rule(weights, config, heads_)) {
  const size_t rows = config.heads * config.key_size;
  for (size_t part = 0; part < channels_.size(); ++part) {
    channels_[part] =
        weights.matrix(weights.has("attn_qkv")
                           ? MatrixSource{"attn_qkv", config.width, 3 * rows, rows_from(part * rows)}
                           : MatrixSource{fmt::format("attn_{}", kChannelKinds[part]), config.width, rows},
                       columns_);
  }
  projections_.add(decay_latent_);
  if (!weights.has("ssm_g"))
    projections_.add(gate_latent_.emplace(weights, "ssm_g_a", config.width, config.key_size));
  gate_ = weights.matrix(gate_latent_ ? MatrixSource{"ssm_g_b", config.key_size, rows}
                                      : MatrixSource{"ssm_g", config.width, rows},
                         columns_);
  readers_ = projections_.readers(weights.plan().leads(),
                                  {channels_[0].format, channels_[1].format, channels_[2].format,
                                   strength_.format, gate_latent_ ? nullptr : gate_.format});
}

const Activations& KimiDeltaAttention::apply(const Pass& pass, Activations& input) {
  const size_t tokens = input.count();
  const Rows x = pass.gathered(input, readers_);
  for (size_t part = 0; part < channels_.size(); ++part)
    pass.backend.add({&channels_[part], x, rule_.channels[part].rows.first(tokens)});
  pass.backend.add({&strength_, x, rule_.rates[0].rows.first(tokens)});
  if (!gate_latent_) pass.backend.add({&gate_, x, rule_.gates.first(tokens)});
  projections_.multiply(pass, x);
  projections_.exchange(pass, tokens, {}, &decay_);

  if (gate_latent_) pass.backend.add({&gate_, gate_latent_->result(tokens), rule_.gates.first(tokens)});
  pass.backend.multiply({{&decay_, decay_latent_.result(tokens), rule_.rates[1].rows.first(tokens)}});
  rule_.out = output_.heads(tokens);
  pass.backend.apply_delta_rule(rule_);
  return output_.apply(pass, tokens);
}

}  // namespace numoe::engine
