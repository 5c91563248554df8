#include "engine/blocks/attention/latent_attention.h"

#include <fmt/format.h>

#include <cmath>

namespace numoe::engine {
namespace {

Range part_of(size_t head, size_t head_size, size_t count) {
  return Range{0, count}.shifted(head * head_size);
}

}  // namespace

LatentConfig LatentConfig::read_without_rope(const Keys& keys) {
  // Files that have the _mla keys use the plain ones for the sizes of the cache.
  const std::string suffix = keys.has("attention.key_length_mla") ? "_mla" : "";
  const size_t query_size = keys.size("attention.key_length" + suffix);
  const size_t rotary = keys.count("rope.dimension_count", std::nullopt);
  if (rotary >= query_size)
    keys.reject("rope.dimension_count",
                fmt::format("is {}, which leaves nothing of a head's {} values", rotary, query_size));
  const size_t latent_size = keys.size("attention.kv_lora_rank");
  require_cacheable(keys, "attention.kv_lora_rank", latent_size + rotary);
  keys.refuse_variant("attention.temperature_scale", "queries that grow with their position");
  return {.width = keys.size("embedding_length"),
          .heads = keys.size("attention.head_count"),
          .query_rank = keys.count("attention.q_lora_rank"),
          .latent_size = latent_size,
          .plain_size = query_size - rotary,
          .rotary_size = rotary,
          .value_size = keys.size("attention.value_length" + suffix),
          .scale = static_cast<float>(1 / std::sqrt(static_cast<double>(query_size))),
          .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon")};
}

LatentConfig LatentConfig::read(const Keys& keys, const Weights& weights, float usual_beta_fast) {
  LatentConfig config = read_without_rope(keys);
  // YaRN's gain applies to the whole score here, not just to the rotary part.
  RopeConfig rope =
      RopeConfig::read(keys, weights, config.query_size(),
                       {.pairing = kernels::RopePairing::kAdjacent, .usual_beta_fast = usual_beta_fast});
  rope.amplitude /= rope.yarn_gain();
  const double gain = rope.yarn_gain(keys.factor("rope.scaling.yarn_log_multiplier", 0.0F));
  config.scale = static_cast<float>(gain * gain / std::sqrt(static_cast<double>(config.query_size())));
  config.rope = std::make_shared<Rope>(std::move(rope));
  return config;
}

LatentAttention::LatentAttention(const Weights& weights, const LatentConfig& config)
    : config_(config),
      shares_(weights.plan().heads(config.heads, 1, config.cached_size())),
      heads_(weights.own(shares_.query_heads)),
      latent_(weights, "attn_kv_a_mqa", config.width, config.cached_size()),
      latent_norm_(weights.norm("attn_kv_a_norm", config.latent_size, config.norm_epsilon)),
      cache_(weights.add_cache(
          {cache_type(weights.load().key_type()), config.cached_size(), shares_.cached_heads})),
      attention_(
          weights, shares_,
          {{{{cache_, cache_, config.indexer ? config.indexer->visibility(weights) : backend::Visibility{}}}},
           config.latent_size,
           config.heads,
           config.scale}),
      output_(weights, "attn_output", scaled(shares_.query_heads, config.value_size), config.width),
      queries_(weights.workspace().rows("attention.queries", config.heads * config.query_size())),
      absorbed_(weights.workspace().rows("attention.absorbed", config.heads * config.cached_size())),
      attended_(weights.workspace().rows("attention.attended", config.heads * config.latent_size)),
      gates_(weights.workspace().rows("attention.gates",
                                      config.is_gated ? config.heads * config.value_size : 0)) {
  if (config.rope) config.rope->place(weights);
  projections_.add(latent_);
  if (config.is_gated) {
    gate_ = weights.matrix({"attn_gate", config.width, gates_.width},
                           scaled(shares_.query_heads, config.value_size));
  }
  MatrixSource query{"attn_q", config.width, queries_.width};
  if (config.query_rank != 0) {
    query_latent_.emplace(weights, config.width, config.query_rank, config.norm_epsilon);
    query = {"attn_q_b", config.query_rank, queries_.width};
  }
  query_ = weights.matrix(query, scaled(shares_.query_heads, config.query_size()));
  load_head_matrices(weights);
  weights.workspace().expect({.products = heads_.size()});

  if (config.reuses_choice) {
    weights.ignore("indexer.");
  } else if (config.indexer) {
    indexer_.emplace(weights, *config.indexer, config.width, config.query_rank, projections_);
  }
  // What more than one job reads must travel as f32.
  const Range leads = weights.plan().leads();
  readers_ = query_latent_ ? projections_.readers(leads, {query_latent_->matrix().format, gate_.format})
                           : Readers{leads};
  latent_readers_ = indexer_ ? Readers{leads} : Readers::of(leads, {query_.format});
}

void LatentAttention::load_head_matrices(const Weights& weights) {
  const auto& [heads, latent, plain, value] =
      std::tie(config_.heads, config_.latent_size, config_.plain_size, config_.value_size);
  const Shares value_rows = weights.plan().whole_on_all(value);
  if (weights.has("attn_k_b") || !weights.has("attn_kv_b")) {
    absorbers_ = weights.stack({"attn_k_b", plain, latent}, heads, shares_.query_heads,
                               weights.plan().whole_on_all(latent));
    expanders_ = weights.stack({"attn_v_b", latent, value}, heads, shares_.query_heads, value_rows);
    weights.ignore("attn_kv_b.weight");
  } else {
    absorbers_ =
        weights.transposed_stack({"attn_kv_b", latent, plain + value}, heads, shares_.query_heads, plain);
    expanders_ = weights.stack({"attn_kv_b", latent, plain + value, rows_from(plain)}, heads,
                               shares_.query_heads, value_rows);
  }
}

const Activations& LatentAttention::apply(const Pass& pass, Activations& input) {
  const size_t tokens = input.count();
  input.set_readers(readers_);
  pass.exchanges.post(input);
  if (!query_latent_) pass.exchanges.collect(input);
  project_down(pass, pass.collected(input));
  if (pass.is_lead) {
    pass.backend.transform({{.in = latent_.result(tokens),
                             .norm = latent_norm_,
                             .rope = rotary_of(config_.rope, pass, config_.latent_size),
                             .cache = cache_}});
  }
  const Rows query_input = query_latent_ ? query_latent_->finish(pass, latent_readers_) : input.rows();
  if (indexer_) indexer_->choose(pass, query_latent_ ? query_input : Rows{});
  pass.backend.multiply({{&query_, query_input, queries_.first(tokens)}});
  if (!heads_.empty()) absorb_queries(pass, tokens);
  attention_.apply(pass, absorbed_.first(tokens), attended_.first(tokens));
  expand_values(pass, tokens);
  if (config_.is_gated)
    pass.backend.gate_heads(output_.heads(tokens).columns(gate_.rows), gates_.columns(gate_.rows));
  return output_.apply(pass, tokens);
}

void LatentAttention::project_down(const Pass& pass, Rows input) {
  const comm::Transfer of_queries = query_latent_ ? query_latent_->begin(pass, input) : comm::kNoTransfer;
  pass.backend.add({&gate_, input, gates_.first(input.count)});
  projections_.multiply(pass, input);
  projections_.exchange(pass, input.count, {of_queries}, &query_);
}

/// Each head's rotary part goes beside the part that is absorbed.
void LatentAttention::absorb_queries(const Pass& pass, size_t tokens) const {
  const auto rotary_parts = [&](Rows rows, size_t head_size) {
    return rows.first(tokens).columns({(heads_.begin + 1) * head_size - config_.rotary_size, rows.width});
  };
  if (config_.rotary_size != 0) {
    pass.backend.transform({{.in = rotary_parts(queries_, config_.query_size()),
                             .out = rotary_parts(absorbed_, config_.cached_size()),
                             .rope = rotary_of(config_.rope, pass),
                             .size = config_.rotary_size,
                             .heads = heads_.size(),
                             .in_period = config_.query_size(),
                             .out_period = config_.cached_size()}});
  }
  for (size_t head = heads_.begin; head < heads_.end; ++head) {
    pass.backend.add(
        {&absorbers_[head - heads_.begin],
         queries_.first(tokens).columns(part_of(head, config_.query_size(), config_.plain_size)),
         absorbed_.first(tokens).columns(part_of(head, config_.cached_size(), config_.latent_size))});
  }
  pass.backend.multiply();
}

void LatentAttention::expand_values(const Pass& pass, size_t tokens) {
  for (size_t head = heads_.begin; head < heads_.end; ++head) {
    const Range one{head, head + 1};
    pass.backend.add({&expanders_[head - heads_.begin],
                      attended_.first(tokens).columns(one.scaled(config_.latent_size)),
                      output_.heads(tokens).columns(one.scaled(config_.value_size))});
  }
  pass.backend.multiply();
}

}  // namespace numoe::engine
