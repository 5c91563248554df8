#include "engine/blocks/attention/latent_attention.h"

#include <fmt/format.h>

#include <cmath>

#include "engine/blocks/rms_norm.h"

namespace numoe::engine {
namespace {

Range part_of(size_t head, size_t head_size, size_t count) {
  return Range{0, count}.shifted(head * head_size);
}

}  // namespace

LatentConfig LatentConfig::read(const Keys& keys, const Weights& weights, float usual_beta_fast) {
  // Files that have the _mla keys use the plain ones for the sizes of the cache.
  const std::string suffix = keys.has("attention.key_length_mla") ? "_mla" : "";
  const size_t query_size = keys.size("attention.key_length" + suffix);
  const size_t turned = keys.size("rope.dimension_count");
  if (turned >= query_size)
    keys.reject("rope.dimension_count",
                fmt::format("is {}, which leaves nothing of a head's {} values", turned, query_size));
  const size_t latent_size = keys.size("attention.kv_lora_rank");
  require_cacheable(keys, "attention.kv_lora_rank", latent_size + turned);
  keys.refuse_variant("attention.temperature_scale", "queries that grow with their position");

  // YaRN's gain applies to the whole score here, not just to the part that turns.
  RopeConfig rope =
      RopeConfig::read(keys, weights, query_size, kernels::RopePairing::kAdjacent, usual_beta_fast);
  rope.amplitude /= rope.yarn_gain();
  const double gain = rope.yarn_gain(keys.factor("rope.scaling.yarn_log_multiplier", 0.0F));
  return {.width = keys.size("embedding_length"),
          .heads = keys.size("attention.head_count"),
          .query_rank = keys.count("attention.q_lora_rank"),
          .latent_size = latent_size,
          .plain_size = query_size - turned,
          .value_size = keys.size("attention.value_length" + suffix),
          .scale = static_cast<float>(gain * gain / std::sqrt(static_cast<double>(query_size))),
          .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon"),
          .rope = std::make_shared<Rope>(std::move(rope), weights)};
}

LatentAttention::LatentAttention(const Weights& weights, const LatentConfig& config)
    : config_(config),
      shares_(weights.plan().heads(config.heads, 1, config.cached_size())),
      heads_(weights.own(shares_.query_heads)),
      latent_(weights, "attn_kv_a_mqa", config.width, config.cached_size()),
      latent_norm_(weights.vector("attn_kv_a_norm", config.latent_size)),
      cache_(weights.add_cache({weights.site().key_type, config.cached_size(), shares_.cached_heads})),
      softmax_(weights, shares_,
               {cache_, cache_, config.latent_size, config.heads, config.scale,
                config.indexer ? config.indexer->visibility(weights) : Visibility{}}),
      output_(weights, "attn_output", scaled(shares_.query_heads, config.value_size), config.width),
      queries_(weights.workspace().rows("attention.queries", config.heads * config.query_size())),
      absorbed_(weights.workspace().rows("attention.absorbed", config.heads * config.cached_size())),
      attended_(weights.workspace().rows("attention.attended", config.heads * config.latent_size)) {
  if (config.indexer) weights.require_cpus("sparse attention");
  MatrixSource query{"attn_q", config.width, queries_.width};
  if (config.query_rank != 0) {
    query_down_.emplace(weights, "attn_q_a", config.width, config.query_rank);
    query_norm_ = weights.vector("attn_q_a_norm", config.query_rank);
    query = {"attn_q_b", config.query_rank, queries_.width};
  }
  query_ = weights.matrix(query, scaled(shares_.query_heads, config.query_size()));
  load_head_matrices(weights);
  weights.workspace().expect_products(heads_.size());

  if (config.reuses_choice) {
    weights.ignore("indexer.");
  } else if (config.indexer) {
    indexer_.emplace(weights, *config.indexer, config.width, query.depth, *config.rope);
  }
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

Rows LatentAttention::apply(const Pass& pass, Rows input) {
  const size_t tokens = input.count;
  project_down(pass, input);
  if (pass.is_lead) normalize_and_store(pass, tokens);
  const Rows query_input = query_down_ ? query_down_->result(tokens) : input;
  if (indexer_) indexer_->choose(pass, query_input);
  pass.multiply({{&query_, query_input, queries_.first(tokens)}});
  turn_queries(pass, tokens);
  absorb_queries(pass, tokens);
  softmax_.apply(pass, absorbed_.first(tokens), attended_.first(tokens));
  expand_values(pass, tokens);
  return output_.apply(pass, tokens);
}

void LatentAttention::project_down(const Pass& pass, Rows input) const {
  const std::array projections{&latent_, query_down_ ? &*query_down_ : nullptr,
                               indexer_ ? &indexer_->key() : nullptr,
                               indexer_ ? &indexer_->head_weights() : nullptr};
  std::array<comm::Transfer, projections.size()> transfers{};
  for (size_t i = 0; i < projections.size(); ++i) {
    if (projections[i] == nullptr) continue;
    pass.add(projections[i]->product(input));
    transfers[i] = projections[i]->transfer(input.count);
  }
  pass.multiply();
  pass.group.exchange(transfers, pass.pool);
}

void LatentAttention::normalize_and_store(const Pass& pass, size_t tokens) const {
  config_.rope->prepare(pass);
  if (pass.gpu != nullptr) return normalize_and_store_on_gpu(pass, tokens);
  pass.pool.for_each(tokens, config_.query_rank + config_.cached_size(), [&](size_t token) {
    if (query_down_) {
      const std::span<float> query = query_down_->result(tokens)[token];
      kernels::rms_norm(query, query_norm_, config_.norm_epsilon, query.data());
    }
    const std::span<float> row = latent_.result(tokens)[token];
    kernels::rms_norm(row.first(config_.latent_size), latent_norm_, config_.norm_epsilon, row.data());
    config_.rope->turn(&row[config_.latent_size], token);
    const Batch::Token& place = pass.batch.tokens()[token];
    if (!heads_.empty()) cache_.store(place.run->sequence, 0, place.position, row.data());
  });
}

void LatentAttention::normalize_and_store_on_gpu(const Pass& pass, size_t tokens) const {
  if (query_down_) {
    const Rows query = query_down_->result(tokens);
    static_cast<void>(RmsNorm{query_norm_, config_.norm_epsilon}.apply(pass, query, query));
  }
  const gpu::Table rows = latent_.result(tokens).table();
  pass.gpu->apply(gpu::HeadTransform{.in = rows,
                                     .out = rows,
                                     .size = config_.cached_size(),
                                     .norm = {config_.latent_size, latent_norm_.data(), config_.norm_epsilon},
                                     .turning = config_.rope->turning(config_.latent_size),
                                     .cache = cache_.view()},
                  tokens);
}

/// The part of each query that turns goes beside the part that is absorbed.
void LatentAttention::turn_queries(const Pass& pass, size_t tokens) const {
  const size_t turned = config_.rope->size();
  if (pass.gpu != nullptr) {
    return pass.gpu->apply(gpu::HeadTransform{.in = {queries_.data + config_.plain_size, queries_.stride},
                                              .out = {absorbed_.data + config_.latent_size, absorbed_.stride},
                                              .size = turned,
                                              .heads = config_.heads,
                                              .in_period = config_.query_size(),
                                              .out_period = config_.cached_size(),
                                              .turning = config_.rope->turning()},
                           tokens);
  }
  pass.pool.for_each(tokens, heads_.size() * turned, [&](size_t token) {
    for (size_t head = heads_.begin; head < heads_.end; ++head) {
      float* rotary = &absorbed_[token][head * config_.cached_size() + config_.latent_size];
      std::copy_n(&queries_[token][head * config_.query_size() + config_.plain_size], turned, rotary);
      config_.rope->turn(rotary, token);
    }
  });
}

void LatentAttention::absorb_queries(const Pass& pass, size_t tokens) const {
  for (size_t head = heads_.begin; head < heads_.end; ++head) {
    pass.add({&absorbers_[head - heads_.begin],
              queries_.first(tokens).columns(part_of(head, config_.query_size(), config_.plain_size)),
              absorbed_.first(tokens).columns(part_of(head, config_.cached_size(), config_.latent_size))});
  }
  pass.multiply();
}

void LatentAttention::expand_values(const Pass& pass, size_t tokens) const {
  for (size_t head = heads_.begin; head < heads_.end; ++head) {
    const Range one{head, head + 1};
    pass.add({&expanders_[head - heads_.begin],
              attended_.first(tokens).columns(one.scaled(config_.latent_size)),
              output_.heads(tokens).columns(one.scaled(config_.value_size))});
  }
  pass.multiply();
}

}  // namespace numoe::engine
