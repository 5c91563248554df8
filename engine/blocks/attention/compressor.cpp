#include "engine/blocks/attention/compressor.h"

namespace numoe::engine {

Compressor::Compressor(const Weights& weights, const CompressorConfig& config, size_t width,
                       Projections& projections)
    : rope_(config.rope),
      rope_first_(config.rope_first),
      values_(weights, config.values, width, (config.overlaps ? 2 : 1) * config.size),
      cache_(weights.add_cache({cache_type(weights.load().key_type()),
                                config.size,
                                weights.plan().whole_on_leads(1),
                                {},
                                config.ratio})) {
  if (rope_) rope_->place(weights);
  projections.add(values_);
  Norm norm = weights.norm(config.norm, config.size, config.norm_epsilon);
  if (config.has_layer_norm) norm.bias = weights.vector(config.norm, config.size, ".bias").data();
  (config.has_layer_norm || config.ratio == 1 ? token_norm_ : pooling_.norm) = norm;

  const size_t columns = values_.room().width;
  if (!config.gates.empty()) {
    projections.add(gates_.emplace(weights, config.gates, width, columns));
    pooling_.gate_biases = weights.keep(weights.values(config.gate_biases, {columns, config.ratio})).data();
  }
  if (config.ratio == 1) return;
  const size_t reach = (config.overlaps ? 2 : 1) * config.ratio - 1;
  pooling_.values = weights.history(values_.room(), cache_.shape.heads, reach);
  if (gates_) pooling_.gates = weights.history(gates_->room(), cache_.shape.heads, reach);
  pooling_.overlaps = config.overlaps;
  pooling_.pooled = cache_;
}

void Compressor::store(const Pass& pass) {
  if (!pass.is_lead) return;
  const Rows values = values_.result(pass.batch.tokens.size());
  pooling_.rope = rotary_of(rope_, pass, rope_first_);
  if (cache_.ratio == 1)
    return pass.backend.transform(
        {{.in = values, .norm = token_norm_, .rope = pooling_.rope, .cache = cache_}});
  if (token_norm_.size != 0) pass.normalize(token_norm_, values, values);
  pass.backend.pool_rows(pooling_);
}

}  // namespace numoe::engine
