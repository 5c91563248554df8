// Qwen3.8-Flash-Next: Qwen3.5 with gated streams in place of its norms, sparse attention, and a table of
// n-grams.

#include "engine/blocks/residual/gated_connection.h"
#include "engine/blocks/residual/ngram_embedding.h"
#include "engine/families/qwen_hybrid.h"

namespace numoe::engine {
namespace {

IndexerConfig read_mean_indexer(const Keys& keys, const AttentionConfig& attention) {
  IndexerConfig indexer = IndexerConfig::read(keys, attention.rope);
  indexer.queries = "indexer.q_proj";
  indexer.weighs_heads = false;
  indexer.keys.values = "indexer.k_proj";
  indexer.keys.has_layer_norm = false;
  indexer.keys.norm_epsilon = attention.norm_epsilon;
  indexer.pool_keys(keys, "attention.compress_ratios");
  return indexer;
}

}  // namespace

Architecture qwen4exp(const Keys& keys, const Weights& weights) {
  const auto streams = GatedStreamsConfig::read(keys);
  QwenHybrid parts(keys, weights, true);
  parts.model.streams = streams.streams;
  parts.delta_net.tiles_values = true;
  parts.delta_net.gate_activation = kernels::Activation::kSigmoid;
  if (parts.interval <= parts.model.layers)
    parts.attention.indexer = read_mean_indexer(parts.attention_keys, parts.attention);
  const std::vector<int64_t> ngram_layers =
      keys.has("ple.layers") ? keys.counts("ple.layers") : std::vector<int64_t>();
  if (ngram_layers.size() > 1)
    keys.reject("ple.layers", "names several layers, and numoe runs one table of n-grams");

  return {
      .config = parts.model,
      .make_layer =
          [=](const Weights& layer) {
            const bool has_ngrams =
                std::ranges::count(ngram_layers, static_cast<int64_t>(layer.layer_index())) != 0;
            return Layer{
                {std::make_unique<GatedConnection>(layer, streams, "hc_attn"), parts.make_attention(layer)},
                {std::make_unique<GatedConnection>(layer, streams, "hc_ffn"), parts.make_ffn(layer)},
                has_ngrams ? std::make_unique<NgramEmbedding>(layer, keys, streams.streams) : nullptr};
          },
      .make_exit =
          [=](const Weights& end) {
            return std::make_unique<GatedConnection>(end, streams, "output_hc", false);
          },
      .make_mtp_exit =
          [=](const Weights& block) {
            return std::make_unique<GatedConnection>(block, streams, "nextn.hc_head", false);
          }};
}

}  // namespace numoe::engine
