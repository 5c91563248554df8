// GLM-5.3-Flash: hyper-connections, and three layers of Kimi delta attention to each one of latent attention.
// That has no RoPE, and its indexer chooses pools of positions.

#include "engine/blocks/attention/kimi_delta_attention.h"
#include "engine/blocks/attention/latent_attention.h"
#include "engine/blocks/ffn/mixture_of_experts.h"
#include "engine/blocks/residual/hyper_connection.h"
#include "engine/blocks/transformer.h"

namespace numoe::engine {
namespace {

IndexerConfig read_pooled_indexer(const Keys& keys, const Weights& layer) {
  if (!keys.flag("attention.indexer.kpool_select_tail", true))
    keys.reject("attention.indexer.kpool_select_tail",
                "hides the latest positions, which numoe does not run");
  if (!layer.is_mtp_block() && keys.layer(layer.layer_index()).count("attention.indexer.types", 1) == 0)
    keys.reject("attention.indexer.types",
                "has layers share an indexer, which numoe does not run in this family");
  IndexerConfig indexer = IndexerConfig::read(keys, nullptr);
  indexer.keys.gates = layer.spelling({"indexer_compressor_gate", "indexer.kpool_gate"});
  indexer.keys.gate_biases = layer.spelling({"indexer_compressor_ape", "indexer.kpool_ape"});
  indexer.keys.norm_epsilon = keys.factor("attention.layer_norm_epsilon", indexer.keys.norm_epsilon);
  indexer.pool_keys(keys, "attention.indexer.kpool");
  return indexer;
}

}  // namespace

Architecture glm5next(const Keys& keys, const Weights& /*weights*/) {
  const auto hyper = HyperConfig::read(keys);
  auto model = TransformerConfig::read(keys);
  model.streams = hyper.streams;
  const auto delta = KimiDeltaConfig::read(keys, KimiDeltaConfig::kUsualLeastLogDecay);
  const auto latent = LatentConfig::read_without_rope(keys);
  const auto moe = MoeConfig::read(keys, Score::kSigmoid);
  const size_t dense_layers = keys.count("leading_dense_block_count");

  const auto make_attention = [=](const Weights& layer) {
    if (KimiDeltaConfig::is_in(keys, layer)) return make_block<KimiDeltaAttention>(layer, delta);
    LatentConfig sparse = latent;
    sparse.indexer = read_pooled_indexer(keys, layer);
    return make_block<LatentAttention>(layer, sparse);
  };
  const auto make_ffn = [=](const Weights& layer) {
    const MoeConfig own = moe.clamped(keys.layer(std::min(layer.layer_index(), model.layers - 1)));
    return layer.layer_index() < dense_layers
               ? make_block<GatedFfn>(layer, model.width, "", own.shared_glu.value_or(own.glu))
               : make_block<MixtureOfExperts>(layer, own);
  };
  return {
      .config = model,
      .make_layer =
          [=](const Weights& layer) {
            return layer.is_mtp_block() ? plain_layer(model, layer, make_attention(layer), make_ffn(layer))
                                        : hyper_layer(hyper, layer, make_attention(layer), make_ffn(layer));
          },
      .make_exit =
          [=](const Weights& end) { return std::make_unique<StreamMean>(model.norm(end, "output_norm")); }};
}

}  // namespace numoe::engine
