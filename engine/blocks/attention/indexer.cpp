#include "engine/blocks/attention/indexer.h"

#include <fmt/format.h>

namespace numoe::engine {
namespace {

using kernels::kBlockPositions;

/// Each has a score for every position, so this bounds the table of them.
constexpr size_t kTokensAtOnce = 32;
/// No key holds it.
constexpr float kNormEpsilon = 1e-6F;

std::span<uint32_t> chosen_positions(const Weights& weights, size_t top_k) {
  return weights.workspace().array<uint32_t>("indexer.chosen", weights.workspace().step_tokens() * top_k);
}

}  // namespace

IndexerConfig IndexerConfig::read(const Keys& keys, const Rope& rope) {
  const IndexerConfig config{keys.size("attention.indexer.head_count"),
                             keys.size("attention.indexer.key_length"), keys.size("attention.indexer.top_k")};
  require_cacheable(keys, "attention.indexer.key_length", config.head_size);
  if (config.head_size < rope.size())
    keys.reject("attention.indexer.key_length",
                fmt::format("is {}, but RoPE turns {} values", config.head_size, rope.size()));
  return config;
}

Visibility IndexerConfig::visibility(const Weights& weights) const {
  return {.most_slots = top_k, .chosen = chosen_positions(weights, top_k).data()};
}

Indexer::Indexer(const Weights& weights, const IndexerConfig& config, size_t width, size_t query_depth,
                 Rope& rope)
    : config_(config),
      rope_(rope),
      rank_(weights.site().rank),
      leads_(weights.plan().leads()),
      key_(weights, "indexer.attn_k", width, config.head_size),
      head_weights_(weights, "indexer.proj", width, config.heads),
      query_(weights, "indexer.attn_q_b", query_depth, config.heads * config.head_size),
      norm_weight_(weights.vector("indexer.k_norm", config.head_size)),
      norm_bias_(weights.vector("indexer.k_norm", config.head_size, ".bias")),
      cache_(
          weights.add_cache({weights.site().key_type, config.head_size, weights.plan().whole_on_leads(1)})),
      chosen_(chosen_positions(weights, config.top_k)),
      scores_(weights.workspace().array<float>("indexer.scores",
                                               kTokensAtOnce * weights.site().caches.pages().context())),
      scored_positions_(weights.plan().ranks),
      all_positions_(weights.plan().ranks) {}

void Indexer::choose(const Pass& pass, Rows query_input) {
  if (pass.is_lead) store_keys(pass);
  const auto choosing = [&](const Batch::Run& run) {
    return run.positions.overlap({config_.top_k, SIZE_MAX});
  };
  if (std::ranges::all_of(pass.batch.runs(), &Range::empty, choosing)) return;

  const Rows queries = query_.apply(pass, query_input);
  pass.pool.for_each(pass.is_lead ? queries.count : 0, queries.width, [&](size_t token) {
    for (size_t head = 0; head < config_.heads; ++head)
      rope_.turn(&queries[token][head * config_.head_size], token);
  });
  for (const Batch::Run& run : pass.batch.runs()) {
    for (size_t first = choosing(run).begin; first < choosing(run).end; first += kTokensAtOnce)
      choose_for(pass, run, run.positions.overlap({first, first + kTokensAtOnce}));
  }
}

void Indexer::store_keys(const Pass& pass) const {
  const Rows keys = key_.result(pass.batch.tokens().size());
  pass.pool.for_each(keys.count, keys.width, [&](size_t token) {
    const std::span<float> key = keys[token];
    kernels::shift(key, -kernels::sum(key) / static_cast<float>(key.size()));
    kernels::rms_norm(key, norm_weight_, kNormEpsilon, key.data());
    kernels::add_scaled(key, norm_bias_.data(), 1);
    rope_.turn(key.data(), token);
    const Batch::Token& place = pass.batch.tokens()[token];
    cache_.store(place.run->sequence, 0, place.position, key.data());
  });
}

void Indexer::choose_for(const Pass& pass, const Batch::Run& run, Range positions) {
  const Rows scores{scores_.data(), positions.size(), positions.end, positions.end};
  for (size_t lead = leads_.begin; lead < leads_.end; ++lead) {
    scored_positions_[lead] = even_share(positions.end, leads_.size(), lead - leads_.begin, kBlockPositions);
    all_positions_[lead] = {0, positions.end};
  }
  const Range own = scored_positions_[rank_];
  const Work scoring = Work::of_floats(own.size() * cache_.row_bytes(),
                                       own.size() * scores.count * config_.heads * config_.head_size);
  // Tokens vary fastest, so that a block is fetched from memory once.
  pass.pool.run(
      ceil_div(own.size(), kBlockPositions) * scores.count, scoring, [&](size_t index, size_t /*thread*/) {
        const size_t row = index % scores.count;
        const size_t first = own.begin + index / scores.count * kBlockPositions;
        const Range visible = Range{first, first + kBlockPositions}.overlap({0, positions.begin + row + 1});
        if (!visible.empty())
          score_block(pass, run.token_at(positions.begin + row), visible, &scores[row][first]);
      });
  pass.exchange({scores.by_columns(scored_positions_, all_positions_)});
  constexpr size_t kPassesOfChoosing = 12;
  const Work choosing = Work::of_values(kPassesOfChoosing * scores.count * scores.width);
  pass.pool.run(pass.is_lead ? scores.count : 0, choosing, [&](size_t row, size_t /*thread*/) {
    const size_t position = positions.begin + row;
    kernels::choose_largest(scores[row].first(position + 1),
                            chosen_.subspan(run.token_at(position) * config_.top_k, config_.top_k));
  });
}

// The model also divides scores by a constant, which changes no choice.
void Indexer::score_block(const Pass& pass, size_t token, Range positions, float* out) const {
  std::array<const std::byte*, kBlockPositions> keys;
  cache_.find_rows(pass.batch.tokens()[token].run->sequence, 0, positions, keys.data());
  const std::span<float> all_queries = query_.result(token + 1)[token];
  const std::span<float> weights = head_weights_.result(token + 1)[token];
  const std::span<float> totals{out, positions.size()};
  std::ranges::fill(totals, 0.0F);

  std::array<const float*, Tile::kMostQueries> queries;
  std::array<float, Tile::kMostQueries * kBlockPositions> products;
  for (size_t first = 0; first < config_.heads; first += queries.size()) {
    const size_t count = std::min(queries.size(), config_.heads - first);
    for (size_t i = 0; i < count; ++i) queries[i] = &all_queries[(first + i) * config_.head_size];
    pass.kernels.cache(cache_.shape().type.format)
        .score({{keys.data(), positions.size()}, config_.head_size}, {queries.data(), count},
               products.data());
    for (size_t i = 0; i < count; ++i)
      kernels::add_rectified(totals, &products[i * kBlockPositions], weights[first + i]);
  }
}

}  // namespace numoe::engine
