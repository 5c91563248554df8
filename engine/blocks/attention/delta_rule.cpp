#include "engine/blocks/attention/delta_rule.h"

#include <fmt/format.h>

namespace numoe::engine {

backend::DeltaRule load_delta_rule(const Weights& weights, const backend::DeltaShape& shape,
                                   const Shares& heads, const DeltaRuleParts& parts, float norm_epsilon) {
  Workspace& workspace = weights.workspace();
  workspace.expect({.delta_strip_size = shape.strip_size()});
  const size_t all_heads = heads.back().end;
  const auto histories = [&](const char* name, const std::vector<size_t>& head_rows, size_t reach) {
    backend::Histories all{.parts = {}, .count = head_rows.size()};
    for (size_t part = 0; part < all.count; ++part) {
      all.parts.at(part) = weights.history(
          workspace.rows(fmt::format("delta.{}.{}", name, part), all_heads * head_rows[part]), heads, reach);
    }
    return all;
  };

  const Range own = weights.own(heads);
  std::vector<float> taps;
  std::vector<float> scales;
  std::vector<float> biases;
  for (size_t head = own.begin; head < own.end; ++head) {
    for (size_t i = 0; i < shape.taps * shape.head_channels(); ++i)
      taps.push_back(parts.taps_of(head, i % shape.head_channels())[i / shape.head_channels()]);
    for (size_t decay = 0; decay < shape.head_decays(); ++decay)
      std::tie(scales.emplace_back(), biases.emplace_back()) = parts.decay_of(head, decay);
  }
  const size_t most_unsettled =
      workspace.step_tokens() + weights.caches().pages().sequence_count() * kMostRevocableTokens;
  return {shape,
          own,
          histories("channels", parts.channel_rows, shape.taps - 1),
          histories("rates", parts.rate_rows, 0),
          weights.add_cache({cache_type(control::CACHE_F32), shape.strips() * shape.strip_size(),
                             scaled(heads, shape.group), Retention::summary()}),
          weights.keep(taps).data(),
          weights.keep(scales).data(),
          weights.keep(biases).data(),
          weights.norm("ssm_norm", shape.value_size, norm_epsilon),
          workspace
              .array<float>("delta.convolved",
                            own.size() * most_unsettled * (shape.head_channels() + shape.head_rates()))
              .data(),
          workspace.rows("delta.gates", all_heads * shape.head_values())};
}

}  // namespace numoe::engine
