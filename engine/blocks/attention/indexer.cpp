#include "engine/blocks/attention/indexer.h"

#include <fmt/format.h>

namespace numoe::engine {
namespace {

using kernels::kBlockPositions;

/// Each token has a score for every position, so this bounds the table of scores.
constexpr size_t kTokensAtOnce = 32;
/// Of the keys' LayerNorm. GGUF files have no key for it.
constexpr float kNormEpsilon = 1e-6F;

std::span<uint32_t> chosen_positions(const Weights& weights, size_t top_k) {
  return weights.workspace().array<uint32_t>("indexer.chosen", weights.workspace().step_tokens() * top_k);
}

}  // namespace

IndexerConfig IndexerConfig::read(const Keys& keys, const std::shared_ptr<Rope>& rope) {
  const size_t size = keys.size("attention.indexer.key_length");
  require_cacheable(keys, "attention.indexer.key_length", size);
  if (rope && size < rope->size())
    keys.reject("attention.indexer.key_length",
                fmt::format("is {}, but RoPE rotates {} values", size, rope->size()));
  return {.heads = keys.size("attention.indexer.head_count"),
          .top_k = keys.size("attention.indexer.top_k"),
          .keys = {.size = size,
                   .values = "indexer.attn_k",
                   .norm = "indexer.k_norm",
                   .has_layer_norm = true,
                   .norm_epsilon = kNormEpsilon,
                   .rope = rope},
          .rope = rope};
}

void IndexerConfig::pool_keys(const Keys& file_keys, const std::string& ratio_key) {
  keys.ratio = file_keys.size_up_to(ratio_key, CompressorConfig::kMostRatio);
  if (top_k % keys.ratio != 0)
    file_keys.reject(ratio_key,
                     fmt::format("is {}, which does not divide the top-k of {}", keys.ratio, top_k));
  top_k /= keys.ratio;
  if (rope) keys.rope = rope_of_groups(*rope, keys.ratio);
}

backend::Visibility IndexerConfig::visibility(const Weights& weights) const {
  return {.top_k = top_k, .chosen = chosen_positions(weights, top_k).data(), .group = keys.ratio};
}

Indexer::Indexer(const Weights& weights, const IndexerConfig& config, size_t width, size_t query_rank,
                 Projections& projections)
    : config_(config),
      leads_(weights.plan().leads()),
      keys_(weights, config.keys, width, projections),
      query_(weights, config.queries, query_rank != 0 ? query_rank : width, config.heads * config.keys.size),
      query_norm_(weights.optional_norm("indexer.q_norm", config.keys.size, config.keys.norm_epsilon)),
      chosen_(chosen_positions(weights, config.top_k)),
      scores_(weights.workspace().array<float>(
          "indexer.scores", kTokensAtOnce * (weights.caches().pages().context() / config.keys.ratio))),
      scored_keys_(weights.plan().ranks),
      all_keys_(weights.plan().ranks) {
  if (config.weighs_heads)
    projections.add(head_weights_.emplace(weights, "indexer.proj", width, config.heads));
  if (query_rank == 0) projections.add(query_);
}

void Indexer::choose(const Pass& pass, Rows query_latent) {
  keys_.store(pass);
  const auto choosing = [&](const Batch::Run& run) {
    return run.positions.overlap({(config_.top_k + 1) * config_.keys.ratio - 1, SIZE_MAX});
  };
  if (std::ranges::all_of(pass.batch.runs, &Range::empty, choosing)) return;

  const Rows queries =
      query_latent.width != 0 ? query_.apply(pass, query_latent) : query_.result(pass.batch.tokens.size());
  if (pass.is_lead) {
    const backend::Rotary rope = rotary_of(config_.rope, pass, config_.keys.rope_first);
    pass.backend.transform({each_head(queries, {0, config_.heads}, config_.keys.size, query_norm_, rope)});
  }
  for (const Batch::Run& run : pass.batch.runs) {
    for (size_t first = choosing(run).begin; first < choosing(run).end; first += kTokensAtOnce)
      choose_for(pass, run, run.positions.overlap({first, first + kTokensAtOnce}));
  }
}

void Indexer::choose_for(const Pass& pass, const Batch::Run& run, Range positions) {
  const size_t keys = positions.end / config_.keys.ratio;
  const Rows scores{scores_.data(), positions.size(), keys, keys};
  for (size_t lead = leads_.begin; lead < leads_.end; ++lead) {
    scored_keys_[lead] = even_share(keys, leads_.size(), lead - leads_.begin, kBlockPositions);
    all_keys_[lead] = {0, keys};
  }
  const size_t tokens = pass.batch.tokens.size();
  const backend::IndexScores index{run,
                                   positions,
                                   scored_keys_[pass.rank],
                                   query_.result(tokens),
                                   head_weights_ ? head_weights_->result(tokens) : Rows{},
                                   keys_.cache(),
                                   scores};
  pass.backend.score_positions(index);
  pass.exchange({scores.by_columns(scored_keys_, all_keys_)});
  if (pass.is_lead) pass.backend.choose_positions(index, config_.top_k, chosen_.data());
}

}  // namespace numoe::engine
