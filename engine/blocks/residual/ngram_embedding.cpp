#include "engine/blocks/residual/ngram_embedding.h"

#include <fmt/format.h>

namespace numoe::engine {
namespace {

constexpr const char* kTable = "per_layer_token_embd";
constexpr size_t kLongestNgram = 16;
constexpr size_t kMostTaps = 16;

std::vector<int64_t> read_multipliers(const Keys& keys) {
  const std::vector<int64_t>& multipliers = keys.counts("ple.layer_multipliers");
  if (multipliers.size() != keys.size_up_to("ple.ngram_size", kLongestNgram) || multipliers.size() < 2)
    keys.reject("ple.layer_multipliers",
                fmt::format("has {} entries, not one for each token of an n-gram", multipliers.size()));
  return multipliers;
}

std::vector<Range> read_table_heads(const Keys& keys, size_t table_rows) {
  const std::vector<int64_t>& sizes = keys.counts("ple.head_vocab_sizes", INT32_MAX);
  const std::vector<int64_t>& offsets = keys.counts("ple.head_offsets", INT32_MAX);
  const size_t count = keys.size("ple.heads_per_ngram") * (keys.size("ple.ngram_size") - 1);
  if (sizes.size() != count || offsets.size() != count)
    keys.reject("ple.head_offsets", fmt::format("and its sizes must each have {} entries", count));
  std::vector<Range> heads;
  for (size_t head = 0; head < count; ++head) {
    heads.push_back(Range{0, static_cast<size_t>(sizes[head])}.shifted(static_cast<size_t>(offsets[head])));
    if (heads.back().empty() || heads.back().end > table_rows)
      keys.reject("ple.head_offsets",
                  fmt::format("puts head {} outside the table of {} rows", head, table_rows));
  }
  return heads;
}

std::span<const float> load_taps(const Weights& weights, size_t taps, size_t channels) {
  const std::vector<float> stored = weights.values("ple_conv1d", {taps, channels});
  std::vector<float> by_tap(stored.size());
  for (size_t i = 0; i < stored.size(); ++i) by_tap[i % taps * channels + i / taps] = stored[i];
  return weights.keep(by_tap);
}

}  // namespace

NgramEmbedding::NgramEmbedding(const Weights& weights, const Keys& keys, size_t streams)
    : multipliers_(read_multipliers(keys)),
      heads_(read_table_heads(keys, weights.outside_layers().shape(kTable).all_rows())),
      row_size_(keys.size("embedding_length_per_layer_input")),
      table_(weights.outside_layers().on_host(),
             {kTable, row_size_, weights.outside_layers().shape(kTable).all_rows()}, 1, heads_.size()),
      key_(weights, "ple_key", heads_.size() * row_size_, streams * keys.size("embedding_length")),
      value_(weights, "ple_value", heads_.size() * row_size_, keys.size("embedding_length")) {
  projections_.add(key_);
  projections_.add(value_);
  const size_t channels = key_.room().width;
  const auto norm = [&](const char* name) {
    return Norm{value_.room().width, weights.vector(name, channels).data(),
                keys.factor("attention.layer_norm_rms_epsilon")};
  };
  key_norm_ = norm("ple_norm_key");
  query_norm_ = norm("ple_norm_query");
  convolution_norm_ = norm("ple_norm_conv");

  Workspace& workspace = weights.workspace();
  Workspace& host = weights.on_host().workspace();
  const size_t most_rows = workspace.step_tokens() * heads_.size();
  looked_up_ = host.array<float>("ngrams.looked_up", most_rows * row_size_).data();
  input_ = workspace.array<float>("ngrams.looked_up", most_rows * row_size_).data();
  // Every rank hashes, since all must describe the exchange of the rows alike.
  hash_ = {weights.on_host().history(host.rows("ngrams.ids", 1), Shares(weights.plan().ranks, {0, 1}),
                                     multipliers_.size() - 1),
           static_cast<uint32_t>(keys.count("ple.eos_token_id", std::nullopt)), multipliers_, heads_,
           host.array<uint32_t>("ngrams.rows", most_rows).data()};
  const size_t taps = keys.size_up_to("ple.conv_kernel", kMostTaps);
  convolution_ = {weights.history(workspace.rows("streams.normalized", channels),
                                  weights.plan().whole_on_leads(1), (taps - 1) * multipliers_.size()),
                  load_taps(weights, taps, channels).data(), multipliers_.size(),
                  workspace.rows("streams.gates", channels)};
}

void NgramEmbedding::apply(const Pass& pass, Rows streams) {
  const size_t tokens = streams.count;
  const size_t rows = tokens * heads_.size();
  const size_t depth = heads_.size() * row_size_;
  pass.host.hash_ngrams(hash_);
  table_.look_up(pass, {hash_.rows, rows}, {looked_up_, rows, row_size_, row_size_});
  const Rows input{input_, tokens, depth, depth};
  if (input_ != looked_up_) pass.backend.copy({looked_up_, tokens, depth, depth}, input);
  projections_.multiply(pass, input);
  projections_.exchange(pass, tokens, {});
  if (!pass.is_lead) return;

  const Rows taken = key_.result(tokens);
  const Rows normalized = convolution_.input.rows.first(tokens);
  normalize_streams(pass, key_norm_, taken, taken);
  normalize_streams(pass, query_norm_, streams, normalized);
  pass.backend.gate_by_match({taken, normalized, value_.result(tokens)});
  normalize_streams(pass, convolution_norm_, taken, normalized);
  convolution_.out.count = tokens;
  pass.backend.convolve(convolution_);
  pass.backend.accumulate({streams, taken});
  pass.backend.accumulate({streams, convolution_.out});
}

}  // namespace numoe::engine
