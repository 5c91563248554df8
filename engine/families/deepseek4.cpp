// DeepSeek-V4 Flash and Pro: hyper-connections, compressed attention, and experts that the first layers
// choose by the token alone.

#include <map>

#include "engine/blocks/attention/compressed_attention.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/blocks/residual/hyper_connection.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {
namespace {

/// Layers with this ratio also overlap their groups, and choose among them. The others see all.
constexpr size_t kSparseRatio = 4;

/// The names of its tensors start with `stem`.
CompressorConfig gated_compressor(const std::string& stem, size_t size, size_t ratio,
                                  const CompressedAttentionConfig& attention) {
  return {.size = size,
          .ratio = ratio,
          .overlaps = ratio == kSparseRatio,
          .values = stem + "_kv",
          .gates = stem + "_gate",
          .gate_biases = stem + "_ape",
          .norm = stem + "_norm",
          .norm_epsilon = attention.norm_epsilon,
          .rope = rope_of_groups(*attention.rope, ratio),
          .rope_first = size - attention.rope->size()};
}

CompressedAttentionConfig with_compressor(CompressedAttentionConfig config, const Keys& keys,
                                          const Weights& layer, size_t ratio) {
  config.compressor = gated_compressor(layer.has("attn_compress_kv") ? "attn_compress" : "attn_compressor",
                                       config.head_size, ratio, config);
  if (ratio != kSparseRatio) return config;
  IndexerConfig& indexer = config.indexer.emplace(IndexerConfig::read(keys, config.rope));
  indexer.keys =
      gated_compressor(layer.has("indexer.compress_kv") ? "indexer.compress" : "indexer_compressor",
                       indexer.keys.size, ratio, config);
  return config;
}

/// By the ratio of compression, of which 0 is none. Layers of a kind share their Ropes.
std::map<size_t, CompressedAttentionConfig> read_attention_kinds(const Keys& keys, const Weights& weights,
                                                                 size_t layers) {
  constexpr auto kPairing = kernels::RopePairing::kAdjacent;
  const auto sizes = CompressedAttentionConfig::read(keys);
  RopeConfig scaled =
      RopeConfig::read(keys, weights, sizes.head_size, {kPairing, "attention.compress_rope_freq_base"});
  scaled.amplitude = 1;
  const CompressedAttentionConfig compressing = sizes.with_rope(scaled);
  std::map<size_t, CompressedAttentionConfig> kinds{
      {0, sizes.with_rope(RopeConfig::read_plain(keys, sizes.head_size, {kPairing}))}};
  const std::vector<int64_t>& ratios = keys.counts("attention.compress_ratios", CompressorConfig::kMostRatio);
  for (size_t index = 0; index < std::min(layers, ratios.size()); ++index) {
    const auto ratio = static_cast<size_t>(ratios[index]);
    if (!kinds.contains(ratio))
      kinds.emplace(ratio, with_compressor(compressing, keys, weights.layer(index), ratio));
  }
  return kinds;
}

}  // namespace

Architecture deepseek4(const Keys& keys, const Weights& weights) {
  const auto hyper = HyperConfig::read(keys);
  auto model = TransformerConfig::read(keys);
  model.streams = hyper.streams;
  // Some files count an MTP block that they lack, so only its tensors tell.
  model.layers += std::exchange(model.draft_layers, 0);
  if (!keys.has("attention.compress_rope_freq_base"))
    keys.reject("attention.compress_rope_freq_base", "is missing");
  const auto kinds = read_attention_kinds(keys, weights, model.layers);
  auto moe = MoeConfig::read(keys, Score::kRootOfSoftplus);
  moe.normalize = true;

  const auto make_exit = [=](const Weights& end, Norm norm) {
    return std::make_unique<HyperConnection>(end, hyper, end.has("hc_head_fn") ? "hc_head" : "output_hc",
                                             norm, false);
  };
  return {.config = model,
          .make_layer =
              [=](const Weights& layer) {
                const Keys own = keys.layer(std::min(layer.layer_index(), model.layers - 1));
                MoeConfig experts = moe.clamped(own);
                experts.routes_by_hash =
                    !layer.is_mtp_block() && layer.layer_index() < keys.count("hash_layer_count");
                const size_t ratio = layer.is_mtp_block() ? 0 : own.count("attention.compress_ratios");
                return hyper_layer(hyper, layer, make_block<CompressedAttention>(layer, kinds.at(ratio)),
                                   make_block<MixtureOfExperts>(layer, experts));
              },
          .make_exit = [=](const Weights& end) { return make_exit(end, model.norm(end, "output_norm")); },
          .make_mtp_exit =
              [=](const Weights& block) {
                const Weights end = block.outside_layers();
                return make_exit(end, block.has("nextn.shared_head_norm")
                                          ? model.norm(block, "nextn.shared_head_norm")
                                          : model.norm(end, "output_norm"));
              }};
}

}  // namespace numoe::engine
