#include "engine/blocks/attention/compressed_attention.h"

#include <fmt/format.h>

#include <cmath>

namespace numoe::engine {

CompressedAttentionConfig CompressedAttentionConfig::read(const Keys& keys) {
  CompressedAttentionConfig config{.width = keys.size("embedding_length"),
                                   .heads = keys.size("attention.head_count"),
                                   .head_size = keys.size("attention.key_length"),
                                   .query_rank = keys.size("attention.q_lora_rank"),
                                   .window = keys.size("attention.sliding_window"),
                                   .output_groups = keys.size("attention.output_group_count"),
                                   .output_rank = keys.size("attention.output_lora_rank"),
                                   .norm_epsilon = keys.factor("attention.layer_norm_rms_epsilon")};
  require_cacheable(keys, "attention.key_length", config.head_size);
  if (config.heads % config.output_groups != 0)
    keys.reject("attention.output_group_count",
                fmt::format("is {}, which does not divide the {} heads", config.output_groups, config.heads));
  return config;
}

CompressedAttentionConfig CompressedAttentionConfig::with_rope(const RopeConfig& config) const {
  CompressedAttentionConfig result = *this;
  result.rope = std::make_shared<Rope>(config);
  result.reverse_rope = std::make_shared<Rope>(config.reversed());
  return result;
}

CompressedAttention::CompressedAttention(const Weights& weights, const CompressedAttentionConfig& config)
    : config_(config),
      shares_(weights.plan().heads(config.heads, 1, config.head_size)),
      heads_(weights.own(shares_.query_heads)),
      query_latent_(weights, config.width, config.query_rank, config.norm_epsilon),
      query_(weights.matrix({"attn_q_b", config.query_rank, config.heads * config.head_size},
                            scaled(shares_.query_heads, config.head_size))),
      row_(weights, weights.spelling({"attn_kv", "attn_kv_latent"}), config.width, config.head_size),
      row_norm_(weights.norm("attn_kv_a_norm", config.head_size, config.norm_epsilon)),
      // A step stores all its tokens before the first of them reads.
      window_(
          weights.add_cache({cache_type(weights.load().key_type()), config.head_size, shares_.cached_heads,
                             weights.recent(config.window - 1, weights.workspace().step_tokens())})),
      attention_(weights, shares_, add_sources(weights)),
      low_rank_rows_(weights.plan().rows_over_leads(config.output_groups * config.output_rank)),
      head_columns_(scaled(shares_.query_heads, config.head_size)),
      output_(weights, "attn_output_b", low_rank_rows_, config.width),
      queries_(weights.workspace().rows("attention.queries", config.heads * config.head_size)),
      attended_(weights.workspace().rows("attention.attended", queries_.width)) {
  config.rope->place(weights);
  config.reverse_rope->place(weights);
  load_groups(weights);
  const Range leads = weights.plan().leads();
  readers_ = projections_.readers(leads, {query_latent_.matrix().format});
  latent_readers_ = indexer_ ? Readers{leads} : Readers::of(leads, {query_.format});
}

backend::Attention CompressedAttention::add_sources(const Weights& weights) {
  projections_.add(row_);
  backend::Attention attention{{{{window_, window_, {config_.window}}}},
                               config_.head_size,
                               config_.heads,
                               1 / std::sqrt(static_cast<float>(config_.head_size)),
                               weights.vector("attn_sinks", config_.heads).data()};
  if (!config_.compressor) return attention;
  const Cache& compressed =
      compressor_.emplace(weights, *config_.compressor, config_.width, projections_).cache();
  backend::Visibility visibility;
  if (config_.indexer) {
    indexer_.emplace(weights, *config_.indexer, config_.width, config_.query_rank, projections_);
    visibility = config_.indexer->visibility(weights);
  }
  // What is chosen here is a compressed row, and not its positions.
  visibility.group = 1;
  visibility.ratio = compressed.ratio;
  attention.all_sources[1] = {compressed, compressed, visibility};
  return attention;
}

void CompressedAttention::load_groups(const Weights& weights) {
  const size_t rank = config_.output_rank;
  const size_t depth = queries_.width / config_.output_groups;
  for (size_t group = 0; group < config_.output_groups; ++group) {
    Shares rows = low_rank_rows_;
    for (Range& own : rows) own = own.overlap(Range{group, group + 1}.scaled(rank));
    // Some converters store it as a stack.
    groups_.push_back(weights.matrix({.name = "attn_output_a",
                                      .depth = depth,
                                      .tensor_rows = config_.output_groups * rank,
                                      .slices = config_.output_groups},
                                     rows));
  }
  for (const Range rows : low_rank_rows_)
    group_columns_.push_back(rows.empty() ? Range{}
                                          : Range{rows.begin / rank, ceil_div(rows.end, rank)}.scaled(depth));
  weights.workspace().expect({.products = groups_.size()});
}

const Activations& CompressedAttention::apply(const Pass& pass, Activations& input) {
  const size_t tokens = input.count();
  const size_t size = config_.head_size;
  const size_t first_rotated = size - config_.rope->size();
  const Rows x = pass.gathered(input, readers_);
  const comm::Transfer of_queries = query_latent_.begin(pass, x);
  projections_.multiply(pass, x);
  projections_.exchange(pass, tokens, {of_queries}, &query_);
  const backend::Rotary rope = pass.is_lead ? config_.rope->rotary(pass, first_rotated) : backend::Rotary{};
  if (!heads_.empty())
    pass.backend.transform({each_head(row_.result(tokens), {0, 1}, size, row_norm_, rope, window_)});
  if (compressor_) compressor_->store(pass);

  const Rows latent = query_latent_.finish(pass, latent_readers_);
  if (indexer_) indexer_->choose(pass, latent);
  const Rows queries = queries_.first(tokens);
  const Rows attended = attended_.first(tokens);
  pass.backend.multiply({{&query_, latent, queries}});
  pass.backend.transform({each_head(queries, heads_, size, {size, nullptr, config_.norm_epsilon}, rope)});
  attention_.apply(pass, queries, attended);
  if (!heads_.empty())
    pass.backend.transform(
        {each_head(attended, heads_, size, {}, config_.reverse_rope->rotary(pass, first_rotated))});
  project_groups(pass, attended);
  return output_.apply(pass, tokens);
}

void CompressedAttention::project_groups(const Pass& pass, Rows attended) {
  pass.exchange({attended.by_columns(head_columns_, group_columns_)});
  for (size_t group = 0; group < groups_.size(); ++group) {
    pass.backend.add({&groups_[group], attended.columns(Range{group, group + 1}.scaled(groups_[group].depth)),
                      output_.heads(attended.count)});
  }
  pass.backend.multiply();
}

}  // namespace numoe::engine
